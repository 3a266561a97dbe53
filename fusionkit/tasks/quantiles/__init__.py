"""Probabilistic forecasts: several quantiles of one number."""
