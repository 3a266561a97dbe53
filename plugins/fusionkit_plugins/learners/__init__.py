"""Classifiers for one view."""
