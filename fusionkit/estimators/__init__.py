"""The public estimators, on one base."""
