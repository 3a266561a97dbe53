"""The Euclidean distance, through one matrix product."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

import fusionkit as fk
from fusionkit_plugins.distances.termwise import ROUNDING, Loops, Prepared, vectorized

_BLOCK_CELLS = 500_000  # 4 MB of products, still in the cache when they become distances.
_LEAST_BLOCK_ROWS = 256  # Matrix products are slow on fewer rows.
_LEAST_RELIABLE = 1e-6  # Of a row's squared length: a smaller difference has lost six digits.


@vectorized
def _term(a: float, b: float) -> float:
    return (a - b) * (a - b)


_LOOPS = Loops(_term)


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
        if not (isinstance(A, np.ndarray) and isinstance(B, np.ndarray)):
            return self._rooted(_sparse_squares(sparse.csr_array(A), sparse.csr_array(B)))
        if len(A) == 1 and A.shape[1] == B.shape[1]:  # Saves converting B and finding its lengths.
            return self._rooted(_squares_from(np.asarray(A[0], float), B))
        A, B = np.ascontiguousarray(A, float), np.ascontiguousarray(B, float)
        out = np.empty((len(A), len(B)))

        def fill(rows: slice) -> None:
            np.matmul(A[rows], B.T, out=out[rows])
            _products_to_distances(A[rows], B, out[rows], self.squared)

        with fk.single_threaded_blas():
            fk.map_blocks(fill, len(A), max(_LEAST_BLOCK_ROWS, _BLOCK_CELLS // max(1, len(B))))
        return out

    def among(self, A: Any, B: Any, candidates: np.ndarray) -> np.ndarray:
        return self._rooted(_LOOPS.among(A, B, candidates))

    def embed(self, A: np.ndarray) -> np.ndarray:
        return A

    def _rooted(self, squares: np.ndarray) -> np.ndarray:
        return squares if self.squared else np.sqrt(squares, out=squares)


@fk.compiled(fastmath={"reassoc", "nsz"})
def _squares_from(row: np.ndarray, B: np.ndarray) -> np.ndarray:
    out = np.empty((1, len(B)))
    for j in range(len(B)):
        total = 0.0
        for k in range(len(row)):
            total += _term(row[k], B[j, k])
        out[0, j] = total
    return out


def _sparse_squares(A: sparse.csr_array, B: sparse.csr_array) -> np.ndarray:
    A, B = A.astype(float, copy=False), B.astype(float, copy=False)
    lengths = (A * A).sum(axis=1)[:, None] + (B * B).sum(axis=1)
    squares = lengths - 2 * (A @ B.T).toarray()
    return np.where(squares > ROUNDING * lengths, squares, 0)


@fk.compiled(error_model="numpy", fastmath={"reassoc", "nsz"})
def _products_to_distances(A: np.ndarray, B: np.ndarray, out: np.ndarray, squared: bool) -> None:
    lengths = np.empty(len(B))
    for j in range(len(B)):
        total = 0.0
        for k in range(B.shape[1]):
            total += B[j, k] * B[j, k]
        lengths[j] = total
    for i in range(len(A)):
        length, n_cancelled = 0.0, 0
        for k in range(A.shape[1]):
            length += A[i, k] * A[i, k]
        for j in range(len(B)):
            out[i, j] = length + lengths[j] - 2 * out[i, j]
            n_cancelled += out[i, j] < _LEAST_RELIABLE * length
        # The subtraction cancels for rows that are close together and far from the origin.
        for j in range(len(B) if n_cancelled else 0):
            if out[i, j] < _LEAST_RELIABLE * length:
                total = 0.0
                for k in range(A.shape[1]):
                    total += _term(A[i, k], B[j, k])
                out[i, j] = total
        for j in range(0 if squared else len(B)):
            out[i, j] = np.sqrt(out[i, j])
