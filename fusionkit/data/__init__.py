"""Scores, features and labels as checked arrays, and the ways to split them."""
