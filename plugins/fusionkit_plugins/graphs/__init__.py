"""Which samples should get similar fused scores."""
