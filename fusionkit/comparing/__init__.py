"""Compare strategies and single views on the same held-out rows."""
