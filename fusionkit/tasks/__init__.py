"""What a target is, and all else that differs between classes, values and rankings."""
