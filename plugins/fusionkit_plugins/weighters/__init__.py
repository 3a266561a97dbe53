"""How far to trust each view."""
