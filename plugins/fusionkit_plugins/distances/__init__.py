"""How far apart two samples of one view are."""
