"""Kernel ridge with held-out errors: the linear algebra, and two approximations for many rows.

One uses a few landmarks alone, which is Nyström's method. In the other, the kernel is exact within
regions and low-rank between them.

That is the partially independent conditional of Snelson and Ghahramani, "Local and Global Sparse
Gaussian Process Approximations" (2007). With U the rows' Nyström features, the kernel plus the
ridge is U·Uᵀ + D, where D has one block for each region. Its inverse is H = D⁻¹ - Z·Zᵀ, where
Z = D⁻¹·U·(I + Uᵀ·D⁻¹·U)^-½.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Annotated, Any

import attrs
import numpy as np
from scipy import linalg, sparse

import fusionkit as fk

_LANDMARK_JITTER = 1e-4  # Steadies the kernel among landmarks, some of which may be nearly equal.
THREADED_ROWS = 1000  # On smaller matrices, BLAS's threads cost more than they gain.
_BLOCK_ROWS = 1024  # Their kernel with a few hundred landmarks stays in a core's cache.
_PIVOT_ROWS = 48  # Enough to see which landmarks tell a region's rows apart.
_TIE_MARGIN = 1e-6  # A row on a border goes the same way, however its batch was rounded.
_KEPT_CELLS = 50_000_000  # Up to 400 MB of factors are kept for the second pass, not made again.


def inverse_root(make: Callable[[], np.ndarray], ridge: np.ndarray) -> np.ndarray:
    """A triangular R whose R·Rᵀ is the inverse of a newly made matrix with a ridge added."""
    for boost in 4.0 ** np.arange(30):
        matrix = make()
        matrix[np.diag_indices_from(matrix)] += boost * ridge
        with fk.single_threaded_blas() if len(ridge) < THREADED_ROWS else contextlib.nullcontext():
            factor, failed = linalg.lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
            if not failed:
                return linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T
    raise ValueError("The kernel is nowhere near positive definite. Is it a matrix of distances?")


def times(root: np.ndarray, matrix: np.ndarray, transposed: bool = False) -> np.ndarray:
    """R·M or Rᵀ·M, for an R from :func:`inverse_root`."""
    if len(root) < THREADED_ROWS:  # NumPy does twice the work, but lets other threads run.
        return (root.T if transposed else root) @ matrix
    return linalg.blas.dtrmm(1.0, root.T, matrix.T, side=1, lower=1, trans_a=transposed).T


def _solve_without(whitened: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Solve (I - W·Wᵀ)·x = errors, on whichever side of W is smaller."""
    n_rows, n_columns = whitened.shape
    if n_rows <= n_columns:
        return np.linalg.solve(np.eye(n_rows) - whitened @ whitened.T, errors)
    inner = np.eye(n_columns) - whitened.T @ whitened
    return errors + whitened @ np.linalg.solve(inner, whitened.T @ errors)


def repeated(ids: np.ndarray) -> list[np.ndarray]:
    """The places of each number that occurs more than once."""
    rows = np.flatnonzero(np.bincount(ids)[ids] > 1)
    rows = rows[np.argsort(ids[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(ids[rows])) + 1) if len(rows) else []


def row_squares(matrix: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", matrix, matrix)


def fit_landmarks(
    points: fk.Points, landmarks: fk.Points, targets: np.ndarray, ridge: float, y: fk.Labels
) -> tuple[np.ndarray, np.ndarray]:
    """The landmarks' coefficients, and each row's error when its unit is held out."""
    root_weight = np.sqrt(y.weight)[:, None]
    design, targets = np.empty((len(y), len(landmarks))), root_weight * targets

    def moments(rows: slice) -> np.ndarray:
        block = np.multiply(points[rows].kernel(landmarks), root_weight[rows], out=design[rows])
        return np.hstack([block.T @ block, block.T @ targets[rows]])

    gram, right = np.hsplit(sum(fk.map_blocks(moments, len(y), _BLOCK_ROWS)), [len(landmarks)])
    penalised = gram + ridge * landmarks.kernel()
    root = inverse_root(penalised.copy, np.full(len(landmarks), ridge * _LANDMARK_JITTER))
    with fk.single_threaded_blas():
        whitened_coefficients = root.T @ right
    residuals, errors = np.empty_like(targets), np.empty_like(targets)

    def hold_out(rows: slice) -> None:
        design[rows] = whitened = design[rows] @ root
        residuals[rows] = targets[rows] - whitened @ whitened_coefficients
        errors[rows] = residuals[rows] / (1 - row_squares(whitened))[:, None]

    fk.map_blocks(hold_out, len(y), _BLOCK_ROWS)
    with fk.single_threaded_blas():
        for rows in repeated(y.units):
            errors[rows] = _solve_without(design[rows], residuals[rows])
        return root @ whitened_coefficients, errors / root_weight


@attrs.frozen(eq=False, slots=False)
class Regions(fk.Record):
    """A binary tree over the fitted rows, and what each leaf adds to the landmarks' prediction.

    The split before region r > 0 is entry r - 1: it compares the kernel at two landmarks.
    """

    saved_as = "ridge-regions"

    points: fk.Points
    size: int
    """Region r holds the points from r·size on."""
    pivots: Annotated[np.ndarray, "splits", "pair"]
    thresholds: Annotated[np.ndarray, "splits"]
    coefficients: Annotated[np.ndarray, "rows", "classes"]
    shares: Annotated[np.ndarray, "regions", "landmarks", "classes"]
    """Each region's part of the landmarks' coefficients, which its exact kernel replaces."""

    def validate(self) -> None:
        counts = len(self.shares), len(self.thresholds) + 1
        if self.size < 1 or set(counts) != {-(-len(self.points) // self.size)}:
            raise ValueError("The regions must cover the fitted rows.")

    def find(self, to_landmarks: np.ndarray) -> np.ndarray:
        """The region of each row, given its kernel with the landmarks."""
        first = np.zeros(len(to_landmarks), np.intp)
        end = np.full_like(first, len(self.shares))
        while len(rows := np.flatnonzero(end - first > 1)):
            middle = (first[rows] + end[rows]) // 2
            pair = to_landmarks[rows[:, None], self.pivots[middle - 1]]
            is_above = pair[:, 0] - pair[:, 1] > self.thresholds[middle - 1]
            first[rows[is_above]], end[rows[~is_above]] = middle[is_above], middle[~is_above]
        return first

    def correction(self, points: fk.Points, to_landmarks: np.ndarray) -> np.ndarray:
        found = self.find(to_landmarks)
        total = np.empty((len(points), self.coefficients.shape[1]))
        for region in np.unique(found):
            rows = np.flatnonzero(found == region)
            members = slice(region * self.size, (region + 1) * self.size)
            exact = points[rows].kernel(self.points[members]) @ self.coefficients[members]
            total[rows] = exact - to_landmarks[rows] @ self.shares[region]
        return total


def fit_regions(
    points: fk.Points,
    landmarks: fk.Points,
    size: int,
    targets: np.ndarray,
    ridge: np.ndarray,
    y: fk.Labels,
) -> tuple[Regions, np.ndarray]:
    """The fit on regions of ``size`` rows, and each row's error when its unit is held out."""
    order, pivots, thresholds = _split(points, landmarks, size, np.argsort(y.keys, kind="stable"))
    points, targets, ridge, units = points[order], targets[order], ridge[order], y.units[order]
    n_rows, rank = len(points), len(landmarks)
    whitener = inverse_root(landmarks.kernel, np.full(rank, _LANDMARK_JITTER))

    def factor(start: int) -> tuple[np.ndarray, np.ndarray]:
        """A root R of the region's block of D⁻¹, and Rᵀ·U."""
        block = points[rows := slice(start, start + size)]
        features = times(whitener, block.kernel(landmarks).T, transposed=True).T

        def remainder() -> np.ndarray:
            kernel = block.kernel()
            return np.subtract(kernel, features @ features.T, out=kernel)

        root = inverse_root(remainder, ridge[rows])
        return root, times(root, features, transposed=True)

    factored = functools.cache(factor) if n_rows * (size + rank) <= _KEPT_CELLS else factor

    def moments(span: slice) -> np.ndarray:
        total = np.zeros((rank, rank + targets.shape[1]))
        for start in range(span.start, span.stop, size):
            root, features = factored(start)
            total[:, :rank] += features.T @ features
            total[:, rank:] += features.T @ (root.T @ targets[start : start + size])
        return total

    # Large regions go one at a time, which bounds memory, and BLAS uses the cores.
    span_rows = n_rows if size >= THREADED_ROWS else size * (n_rows // (8 * size) + 1)
    gram, right = np.hsplit(sum(fk.map_blocks(moments, n_rows, span_rows)), [rank])
    inner = inverse_root(gram.copy, np.ones(rank))
    with fk.single_threaded_blas():
        common = inner @ (inner.T @ right)

    coefficients, errors = np.empty_like(targets), np.empty_like(targets)
    shares = np.empty((len(thresholds) + 1, *common.shape))
    grouped = np.flatnonzero(np.bincount(units)[units] > 1)
    whitened, unit_roots = np.empty((len(grouped), rank)), {}

    def solve(span: slice) -> None:
        for start in range(span.start, span.stop, size):
            (root, features), rows = factored(start), slice(start, start + size)
            residuals = root.T @ targets[rows] - features @ common
            coefficients[rows] = root @ residuals
            shares[start // size] = whitener @ (features.T @ residuals)
            low_rank = times(root, times(inner, features.T, transposed=True).T)
            errors[rows] = coefficients[rows] / (row_squares(root) - row_squares(low_rank))[:, None]
            places = slice(*np.searchsorted(grouped, [start, start + size]))
            if len(members := grouped[places] - start):
                unit_roots[start] = unit_root = _unit_root(root[members], units[rows][members])
                whitened[places] = unit_root.T @ low_rank[members]

    fk.map_blocks(solve, n_rows, span_rows)
    if len(grouped):
        # A unit's errors solve H[u, u]·e = its coefficients, though it may span several regions.
        roots = sparse.block_diag([unit_roots[start] for start in sorted(unit_roots)], "csr")
        solved = roots.T @ coefficients[grouped]
        for places in repeated(units[grouped]):
            solved[places] = _solve_without(whitened[places], solved[places])
        errors[grouped] = roots @ solved
    regions = Regions(points.kept(), size, pivots, thresholds, coefficients, shares)
    return regions, errors[np.argsort(order)]


def _split(
    points: fk.Points, landmarks: fk.Points, size: int, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows by region, and each split's pivots and threshold. Only the last region is short."""
    n_regions = -(-len(points) // size)
    pivots, thresholds = np.empty((n_regions - 1, 2), np.intp), np.empty(n_regions - 1)
    landmarks, pending = landmarks.kept(), [(0, n_regions)]
    while pending:
        first, end = pending.pop()
        if end - first == 1:
            continue
        middle, rows = (first + end) // 2, order[first * size : end * size]
        sample = points[rows[:: 1 + len(rows) // _PIVOT_ROWS]].kernel(landmarks)
        sample -= sample.mean(axis=0)
        widest = row_squares(sample.T).argmax()
        pivots[middle - 1] = widest, (sample[:, widest] @ sample).argmin()
        pair = points[rows].kernel(landmarks[pivots[middle - 1]])
        sides, n_below = pair[:, 0] - pair[:, 1], (middle - first) * size
        ranking = np.argsort(sides, kind="stable")
        thresholds[middle - 1] = sides[ranking[n_below - 1 : n_below + 1]].mean() + _TIE_MARGIN
        rows[:] = rows[ranking]
        pending += [(first, middle), (middle, end)]
    return order, pivots, thresholds


def _unit_root(root: np.ndarray, units: np.ndarray) -> Any:
    """A sparse inverse root of R·Rᵀ, once the entries between different units are dropped."""
    within = (root @ root.T) * (units[:, None] == units)
    return sparse.csr_array(inverse_root(within.copy, np.zeros(len(units))))
