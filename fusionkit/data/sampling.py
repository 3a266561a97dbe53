"""Samples of rows that depend on what the rows hold, never on their order."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import sparse


def row_keys(matrix: Any) -> np.ndarray:
    """A 64-bit hash of each row of a dense or sparse array: equal rows get equal keys."""
    if sparse.issparse(matrix):
        terms = _bits(matrix.data) * _multipliers(matrix.shape[1])[matrix.indices]
        totals = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])
        return scramble(np.diff(totals[matrix.indptr]))
    width = int(np.prod(matrix.shape[1:]))
    keys = np.empty(len(matrix), np.uint64)
    step = 1 + 200_000 // width
    for start in range(0, len(matrix), step):
        block = _bits(matrix[start : start + step]).reshape(-1, width)
        keys[start : start + step] = np.einsum("ij,j->i", block, _multipliers(width))
    return scramble(keys)


def scramble(keys: np.ndarray) -> np.ndarray:
    """Mix the bits of unsigned 64-bit integers, so that their order looks random."""
    for multiplier in _multipliers(2):
        keys = (keys ^ (keys >> np.uint64(31))) * multiplier + multiplier
    return keys


def spread(order: np.ndarray, count: int) -> np.ndarray:
    """At most ``count`` entries of ``order``, evenly spaced."""
    if len(order) <= count:
        return order
    return order[((np.arange(count) + 0.5) * len(order) / count).astype(np.intp)]


def sample_rows(matrix: Any, count: int) -> np.ndarray:
    """The numbers of at most ``count`` rows of a matrix."""
    if matrix.shape[0] <= count:
        return np.arange(matrix.shape[0])
    return spread(np.argsort(row_keys(matrix)), count)


def _bits(values: np.ndarray) -> np.ndarray:
    # Single precision, so that the same data gives the same keys in either float type.
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(values, np.float32).view(np.uint32)


@functools.lru_cache(maxsize=64)
def _multipliers(count: int) -> np.ndarray:
    return np.random.PCG64(0).random_raw(count) | np.uint64(1)
