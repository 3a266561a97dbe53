"""How good predictions are, and which decisions make them best."""
