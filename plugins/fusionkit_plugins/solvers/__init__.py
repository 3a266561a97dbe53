"""Minimisers of the sample-specific objective."""
