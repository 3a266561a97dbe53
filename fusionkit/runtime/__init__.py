"""Threads, workers, memory and shared results."""
