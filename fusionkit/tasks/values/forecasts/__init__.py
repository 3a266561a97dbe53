"""Long tables of forecasts: the backtests of statsforecast, and the files of forecast hubs."""

LEVEL_DIGITS = 6
"""Quantile levels are rounded, so that (1 - 0.9) / 2 is 0.05 however it was stored."""
