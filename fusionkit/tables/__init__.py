"""Score files in, prediction files out."""
