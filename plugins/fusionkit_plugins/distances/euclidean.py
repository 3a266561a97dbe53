"""The Euclidean and cosine distances, through one matrix product."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

import fusionkit as fk
from fusionkit_plugins.distances.termwise import ROUNDING, Loops, Prepared, check_widths, vectorized

_BLOCK_CELLS = 500_000  # 4 MB of products, still in the cache when they become distances.
_LEAST_BLOCK_ROWS = 256  # Matrix products are slow on fewer rows.
_LEAST_RELIABLE = 1e-6  # Of a row's squared length: a smaller difference has lost six digits.


@vectorized
def _squared_difference(a: float, b: float) -> float:
    return (a - b) * (a - b)


_LOOPS = Loops(_squared_difference)


@fk.component
class Euclidean(Prepared):
    """The straight-line distance.

    Parameters
    ----------
    squared
        Whether to leave out the root. A kernel on squared distances is Gaussian.
    """

    squared: bool = False

    @property
    def euclidean_power(self) -> int:
        return 2 if self.squared else 1

    def between(self, A: Any, B: Any) -> np.ndarray:
        check_widths(A, B)
        if fk.is_traced(A):
            xp = fk.namespace(A)
            squares = xp.reshape(squared_distances(A, B.astype(float)), (-1, len(B)))
            return self._rooted(xp.maximum(squares, 0.0))
        if sparse.issparse(A) or sparse.issparse(B):
            return self._rooted(_sparse_squares(sparse.csr_array(A), sparse.csr_array(B)))
        A, B = np.asarray(A, float), np.asarray(B, float)

        def for_block(rows: slice) -> np.ndarray:
            with np.errstate(over="ignore", invalid="ignore"):
                return self._rooted(_refined(squared_distances(A[rows], B), A[rows], B))

        n_rows = max(_LEAST_BLOCK_ROWS, _BLOCK_CELLS // max(1, len(B)))
        with fk.single_threaded_blas():
            if len(A) <= n_rows:
                return for_block(slice(None))
            out = np.empty((len(A), len(B)))
            fk.map_blocks(lambda rows: np.copyto(out[rows], for_block(rows)), len(A), n_rows)
        return out

    def among(self, A: Any, B: Any, candidates: np.ndarray) -> np.ndarray:
        return self._rooted(_LOOPS.among(A, B, candidates))

    def embed(self, A: np.ndarray) -> np.ndarray:
        return A

    def _rooted(self, squares: np.ndarray) -> np.ndarray:
        return squares if self.squared else fk.namespace(squares).sqrt(squares)


def squared_distances(A: fk.Array, B: np.ndarray) -> fk.Array:
    """|a|² + |b|² - 2a·b for each pair of rows, as one product. It may round to below zero."""
    xp = fk.namespace(A)
    squared_lengths = xp.sum(A * A, axis=1, keepdims=True)
    left = xp.concat([-2 * A, squared_lengths, xp.ones_like(squared_lengths)], axis=1)
    return left @ xp.asarray(np.column_stack([B, np.ones(len(B)), np.vecdot(B, B)]).T)


def _refined(squares: np.ndarray, A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """Measure again, by differences, the pairs that are close together and far from the origin."""
    doubtful = np.flatnonzero(~(squares > _LEAST_RELIABLE * np.vecdot(A, A)[:, None]))
    step = 1 + _BLOCK_CELLS // max(1, A.shape[1])
    for start in range(0, len(doubtful), step):
        i, j = np.divmod(doubtful[start : start + step], len(B))
        differences = A.take(i, axis=0) - B.take(j, axis=0)
        squares[i, j] = np.einsum("ij,ij->i", differences, differences)
    return squares


def _sparse_squares(A: sparse.csr_array, B: sparse.csr_array) -> np.ndarray:
    A, B = A.astype(float, copy=False), B.astype(float, copy=False)
    lengths = (A * A).sum(axis=1)[:, None] + (B * B).sum(axis=1)
    squares = lengths - 2 * (A @ B.T).toarray()
    return np.where(squares > ROUNDING * lengths, squares, 0)


def unit_rows(A: Any) -> Any:
    """Each row scaled to length 1. A row of zeros stays as it is."""
    xp = np if sparse.issparse(A) else fk.namespace(A)
    lengths = xp.sqrt(xp.sum(A * A, axis=1))
    scaled = A * (1 / xp.where(lengths > 0, lengths, 1))[:, None]
    return scaled.tocsr() if sparse.issparse(scaled) else scaled


SQUARED_EUCLIDEAN = Euclidean(squared=True)


class Cosine(Prepared):
    """One minus the cosine of the angle. A row of zeros is at a right angle to every other row."""

    def prepare(self, A: Any) -> Any:
        is_zero = (abs(A).sum(axis=1) == 0).astype(A.dtype)[:, None]
        if sparse.issparse(A):
            return sparse.hstack([unit_rows(A), sparse.csr_array(is_zero)], format="csr")
        return np.hstack([unit_rows(A), is_zero])

    def between(self, A: Any, B: Any) -> np.ndarray:
        return SQUARED_EUCLIDEAN.between(A, B) / 2

    def among(self, A: Any, B: Any, candidates: np.ndarray) -> np.ndarray:
        return SQUARED_EUCLIDEAN.among(A, B, candidates) / 2

    def embed(self, A: np.ndarray) -> np.ndarray:
        return A
