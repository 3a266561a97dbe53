"""Samples of rows that depend on what the rows hold, never on their order."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import sparse

_BLOCK_CELLS = 200_000
"""Hashed at a time, which stays in the cache."""
_HIGH_HALF = np.uint64(0xFFFFFFFF << 32)


def row_keys(*matrices: Any) -> np.ndarray:
    """A 64-bit hash of each row of some dense or sparse arrays: equal rows get equal keys.

    The high half ignores the order of the columns and of the arrays, so sorting by key does too.
    The low half tells apart rows that differ only in that order.
    """
    hashes = [_hash_rows(matrix) for matrix in matrices]
    unordered = np.sum([hashed[0] for hashed in hashes], axis=0)
    ordered = _multipliers(len(hashes)) @ np.array([hashed[1] for hashed in hashes])
    return (scramble(unordered) & _HIGH_HALF) | (scramble(ordered) >> np.uint64(32))


def _hash_rows(matrix: Any) -> np.ndarray:
    """(2, rows): the sum of the squares of each row's bits, and their sum weighted by column."""
    if sparse.issparse(matrix):
        bits = _bits(matrix.data)
        terms = np.array([bits * bits, bits * _multipliers(matrix.shape[1])[matrix.indices]])
        totals = np.hstack([np.zeros((2, 1), np.uint64), np.cumsum(terms, axis=1)])
        return np.diff(totals[:, matrix.indptr])
    width = int(np.prod(matrix.shape[1:]))
    sums = np.empty((2, len(matrix)), np.uint64)
    step = 1 + _BLOCK_CELLS // width
    for start in range(0, len(matrix), step):
        bits = _bits(matrix[start : start + step]).reshape(-1, width)
        sums[0, start : start + step] = np.einsum("ij,ij->i", bits, bits)
        sums[1, start : start + step] = np.einsum("ij,j->i", bits, _multipliers(width))
    return sums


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
    """The numbers of at most ``count`` rows of ``matrix``."""
    if matrix.shape[0] <= count:
        return np.arange(matrix.shape[0])
    return spread(np.argsort(row_keys(matrix)), count)


def _bits(values: np.ndarray) -> np.ndarray:
    # Single precision, so that the same data gives the same keys in either float type.
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(values, np.float32).view(np.uint32).astype(np.uint64)


@functools.lru_cache(maxsize=64)
def _multipliers(count: int) -> np.ndarray:
    return np.random.PCG64(0).random_raw(count) | np.uint64(1)
