"""Numbers: regression and forecasts."""
