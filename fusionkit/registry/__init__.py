"""Components by name, the hook that adds them, and recipes."""
