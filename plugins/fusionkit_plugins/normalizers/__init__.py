"""Maps from raw scores to a common scale."""
