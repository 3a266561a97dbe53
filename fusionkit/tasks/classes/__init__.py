"""Classes, one to a row or many."""
