"""Long tables of forecasts: the backtests of statsforecast, and the files of forecast hubs."""
