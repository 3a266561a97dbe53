"""Search: ranked documents for each query."""
