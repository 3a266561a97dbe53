"""Whole fusion methods."""
