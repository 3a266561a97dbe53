"""Minimisers of the sample-specific objective, and what they report at each iteration."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

Iterates = Iterator[tuple[np.ndarray, dict[str, float]]]


def largest(array: np.ndarray) -> float:
    """The largest magnitude."""
    return float(max(array.max(), -array.min()))
