"""Distances that are a sum of one term for each column, L1 and χ², in compiled loops."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

import fusionkit as fk

ROUNDING = 1e-13  # A difference of sums that is this small beside them is rounding, so zero.
_TILE, _DEPTH = 256, 16  # Rows and columns of B taken at once: 32 kB, a first-level cache.
_HALF = _DEPTH // 2
_BLOCK_ROWS = 128  # Repays transposing a tile, and leaves blocks for all cores.
_NARROW_BLOCK_ROWS = 2048  # Against one tile of B, it takes more rows to repay a thread.
_SPARSE_BLOCK_COST = 20_000_000  # Keeps a block's dense copy within 20 MB.

vectorized = fk.compiled(error_model="numpy", fastmath={"reassoc", "nsz"})
"""Lets sums be reordered, so that they vectorise."""
_TINY = np.float32(1e-37)  # Makes 0/0 zero without a branch, in either precision.


def check_widths(A: Any, B: Any) -> None:
    """Compiled loops check no bounds, and NumPy's message would not name the cause."""
    if A.shape[1] != B.shape[1]:
        raise ValueError(f"A has {A.shape[1]} columns, and B has {B.shape[1]}.")


@fk.compiled
def _mirror(square: np.ndarray, start: int, stop: int) -> None:
    """Copy these rows' entries from above the diagonal to below it."""
    for j in range(start, len(square)):
        source, target = square[start : min(stop, j), j], square[j][start:]
        for i in range(len(source)):
            target[i] = source[i]


class Prepared(fk.Distance):
    """A distance whose work is split into :meth:`prepare` and :meth:`between`."""

    def pairwise(self, A: Any, B: Any = None) -> np.ndarray:
        A = self.prepare(self.checked(A))
        B = A if B is None else self.prepare(self.checked(B))
        check_widths(A, B)
        return self.between(A, B)

    @abc.abstractmethod
    def between(self, A: Any, B: Any) -> np.ndarray: ...

    @staticmethod
    def checked(A: Any) -> Any:
        A = check_array(A, accept_sparse="csr", dtype=[np.float64, np.float32])
        return sparse.csr_array(A) if sparse.issparse(A) else A


class Loops:
    """The loops for one ``term(a, b)``, which must be zero at (0, 0). They compile on first use.

    ``pair(a, b, c, d)`` may give ``term(a, b) + term(c, d)`` by a quicker way.
    """

    def __init__(self, term: Callable[..., float], pair: Callable[..., Any] | None = None) -> None:
        @vectorized
        def dense(A: np.ndarray, B: np.ndarray, out: np.ndarray, start: int) -> None:
            # A tile of B is transposed into the first-level cache, for every row of A to use.
            tile, row = np.zeros((_DEPTH, _TILE), out.dtype), np.zeros(_DEPTH, out.dtype)
            for i in range(len(A)):
                out[i][start : start + len(B)] = 0
            for first in range(0, A.shape[1], _DEPTH):
                depth = A.shape[1] - first
                for k in range(_DEPTH):
                    for j in range(len(B)):
                        tile[k, j] = B[j, first + k] if k < depth else 0
                for i in range(len(A)):
                    for k in range(_DEPTH):
                        row[k] = A[i, first + k] if k < depth else 0
                    totals = out[i][start:]
                    for j in range(len(B)):
                        total = totals[j]
                        if pair is None:
                            for k in range(_DEPTH):
                                total += term(row[k], tile[k, j])
                        else:
                            for k in range(_HALF):
                                m = k + _HALF
                                total += pair(row[k], tile[k, j], row[m], tile[m, j])
                        totals[j] = total

        @vectorized
        def scattered(A: np.ndarray, B: tuple[np.ndarray, ...], out: np.ndarray) -> None:
            values, columns, ends = B
            for i in range(len(A)):
                from_zero = 0.0
                for a in A[i]:
                    from_zero += term(a, 0.0)
                for j in range(len(ends) - 1):
                    total = from_zero
                    for k in range(ends[j], ends[j + 1]):
                        total += term(A[i, columns[k]], values[k]) - term(A[i, columns[k]], 0.0)
                    out[i, j] = total if total > ROUNDING * from_zero else 0.0

        @vectorized
        def chosen(A: np.ndarray, B: np.ndarray, candidates: np.ndarray, out: np.ndarray) -> None:
            for i in range(len(A)):
                for place in range(candidates.shape[1]):
                    j, total = candidates[i, place], out.dtype.type(0)
                    for k in range(A.shape[1]):
                        total += term(A[i, k], B[j, k])
                    out[i, place] = total

        self.dense, self.scattered, self.chosen = dense, scattered, chosen

    def between(self, A: Any, B: Any) -> np.ndarray:
        """The sums for every pair of rows, dense or sparse."""
        check_widths(A, B)
        if sparse.issparse(B):
            return self._between_sparse(sparse.csr_array(A), B)
        is_symmetric = A is B
        dtype = np.result_type(A.dtype, B.dtype)
        A = np.ascontiguousarray(A.toarray() if sparse.issparse(A) else A, dtype)
        B = np.ascontiguousarray(B, dtype)
        out = np.empty((len(A), len(B)), dtype)

        def fill(rows: slice) -> None:
            for start in range(rows.start if is_symmetric else 0, len(B), _TILE):
                self.dense(A[rows], B[start : start + _TILE], out[rows], start)
            if is_symmetric:
                _mirror(out, rows.start, rows.stop)

        fk.map_blocks(fill, len(A), _BLOCK_ROWS if len(B) > _TILE else _NARROW_BLOCK_ROWS)
        return out

    def _between_sparse(self, A: sparse.csr_array, B: sparse.csr_array) -> np.ndarray:
        out = np.empty((A.shape[0], B.shape[0]))

        def fill(rows: slice) -> None:
            self.scattered(A[rows].toarray(), (B.data, B.indices, B.indptr), out[rows])

        cost_of_a_row = B.nnz + A.shape[1] * out.itemsize  # Its terms, and its bytes when dense.
        fk.map_blocks(fill, len(out), 1 + _SPARSE_BLOCK_COST // cost_of_a_row)
        return out

    def among(self, A: np.ndarray, B: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """The sums from each dense row ``A[i]`` to the rows ``B[candidates[i]]``."""
        check_widths(A, B)
        out = np.empty(candidates.shape, B.dtype)
        self.chosen(np.ascontiguousarray(A, B.dtype), B, candidates, out)
        return out


class Termwise(Prepared):
    """A distance that is nothing but such a sum."""

    loops: ClassVar[Loops]

    def between(self, A: Any, B: Any) -> np.ndarray:
        return self.loops.between(A, B)

    def among(self, A: Any, B: Any, candidates: np.ndarray) -> np.ndarray:
        return self.loops.among(A, B, candidates)


@vectorized
def _absolute_difference(a: float, b: float) -> float:
    return abs(a - b)


class CityBlock(Termwise):
    """The sum of absolute differences."""

    loops = Loops(_absolute_difference)

    def embed(self, A: np.ndarray) -> np.ndarray:
        return A


@vectorized
def _chi2_term(a: Any, b: Any) -> Any:
    return (a - b) * (a - b) / max(a + b, _TINY)


@vectorized
def _chi2_pair(a: Any, b: Any, c: Any, d: Any) -> Any:
    """Two terms over one denominator, since division takes most of the time."""
    if isinstance(a, np.float32):  # The product of the denominators would underflow.
        return _chi2_term(a, b) + _chi2_term(c, d)
    first, second = max(a + b, _TINY), max(c + d, _TINY)
    return ((a - b) * (a - b) * second + (c - d) * (c - d) * first) / (first * second)


class ChiSquared(Termwise):
    """The sum of (a - b)² / (a + b), for histograms."""

    loops = Loops(_chi2_term, _chi2_pair)

    def prepare(self, A: Any) -> Any:
        if A.size and (least := A.min()) < 0:
            raise ValueError(f"The chi2 distance takes no negative values, and found {least:g}.")
        return A

    def embed(self, A: np.ndarray) -> np.ndarray:
        return np.sqrt(A)  # The squared Hellinger distance is within a factor of 2 of χ².
