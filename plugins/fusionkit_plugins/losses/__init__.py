"""How badly fused scores rank the labelled rows."""
