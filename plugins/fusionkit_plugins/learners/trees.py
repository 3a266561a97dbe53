"""Randomised regression trees, which are grown in compiled loops."""

from __future__ import annotations

from typing import Annotated

import attrs
import numpy as np

import fusionkit as fk

_MOST_DEPTH, _LEAST_ROWS = 12, 3
"""A node that is this deep, or has fewer rows, is a leaf."""
_N_TRIES = 3
"""A node takes the best of this many random splits."""
_PRIOR_ROWS = 1.0
"""A node's mean counts its parent's as this many rows, so that a small leaf is never certain."""
_ROUNDING = 1e-9


@attrs.frozen(eq=False, slots=False)
class Trees(fk.Record):
    """A row goes to a node's child, or to the next if it is above the threshold.

    A leaf is its own child, with a threshold that nothing is above.
    """

    saved_as = "trees"

    roots: Annotated[np.ndarray, "trees"]
    columns: Annotated[np.ndarray, "nodes"]
    thresholds: Annotated[np.ndarray, "nodes"]
    children: Annotated[np.ndarray, "nodes"]
    means: Annotated[np.ndarray, "nodes", "outputs"]
    depth: int = 12
    """No leaf lies deeper."""

    def validate(self) -> None:
        reached = np.append(self.roots, self.children + (self.thresholds < np.inf))
        are_unsigned = all(a.dtype.kind == "u" for a in (self.roots, self.columns, self.children))
        if not are_unsigned or max(reached.max(), self.children.max()) >= len(self.means):
            raise ValueError("The trees point to nodes that they do not have.")
        if not 0 <= self.depth <= max(len(self.means), _MOST_DEPTH):
            raise ValueError(f"The trees can't be {self.depth} levels deep.")

    @classmethod
    def grow(cls, values: np.ndarray, y: fk.Labels, samples: list[np.ndarray]) -> Trees:
        """A tree on each sample of the rows of (rows, columns) ``values``."""
        by_column = np.ascontiguousarray(values.T)
        sums = np.vstack([y.truth.T * y.weight, y.weight])
        # Columns are drawn by their spread, so the order in which they were given has no effect.
        order = np.argsort(np.nan_to_num(values[samples[0]]).std(axis=0))

        def grow_some(seeds: slice) -> list[tuple[np.ndarray, ...]]:
            numbered = list(enumerate(samples))[seeds]
            return [
                _grow(by_column, order, sums, rows.astype(np.uint32), n) for n, rows in numbered
            ]

        trees = [tree for some in fk.map_blocks(grow_some, len(samples), 16) for tree in some]
        sizes = [len(tree[0]) for tree in trees]
        roots = (np.cumsum(sizes) - sizes).astype(np.uint32)
        columns, thresholds, children, means = map(np.concatenate, zip(*trees))
        return cls(roots, columns, thresholds, children + roots.repeat(sizes), means, _MOST_DEPTH)

    def leaves(self, values: fk.Array) -> fk.Array:
        """(trees, rows, outputs): the mean in the leaf that each row reaches in each tree."""
        xp, width = fk.namespace(values), values.shape[1]
        if self.columns.max() >= width:
            raise ValueError(f"The trees need more columns than {width}.")
        roots, columns, children = (
            xp.asarray(a.astype(np.int64)) for a in (self.roots, self.columns, self.children)
        )
        thresholds, cells = xp.asarray(self.thresholds), xp.reshape(values, (-1,))
        ones = xp.ones_like(values[:, 0], dtype=xp.int64)
        nodes = xp.reshape(roots[:, None] * ones, (-1,))
        row_starts = (xp.cumulative_sum(ones) - 1) * width
        row_starts = xp.reshape(xp.ones_like(roots)[:, None] * row_starts, (-1,))
        for _ in range(self.depth):
            tested = xp.take(cells, row_starts + xp.take(columns, nodes))
            is_above = tested > xp.take(thresholds, nodes)
            nodes = xp.take(children, nodes) + xp.astype(is_above, xp.int64)
        means = xp.take(xp.asarray(self.means), nodes, axis=0)
        return xp.reshape(means, (len(self.roots), -1, self.means.shape[1]))


@fk.compiled
def _grow(
    by_column: np.ndarray, order: np.ndarray, sums: np.ndarray, rows: np.ndarray, seed: int
) -> tuple[np.ndarray, ...]:
    """``sums`` holds each row's weighted targets and then its weight. A node's rows are a span."""
    np.random.seed(seed)  # noqa: NPY002 (This is numba's own generator, one for each thread.)
    size, width = 2 * len(rows), len(sums) - 1
    columns, thresholds = np.zeros(size, np.uint32), np.full(size, np.inf)
    children = np.zeros(size, np.uint32)
    totals, means = np.empty((size, width + 1)), np.empty((size, width))
    starts, ends, depths = np.zeros(size, np.int64), np.full(size, len(rows)), np.zeros(size)
    for output in range(width + 1):
        totals[0, output] = _sum_below(sums[output], by_column[0], rows, np.inf)
    for output in range(width):
        means[0, output] = totals[0, output] / totals[0, -1]
    node, n_nodes = -1, 1
    while (node := node + 1) < n_nodes:
        start, end, children[node] = starts[node], ends[node], node
        if depths[node] == _MOST_DEPTH or end - start < _LEAST_ROWS:
            continue
        own = rows[start:end]
        column, threshold = _best_split(by_column, order, sums, own, totals[node], totals[n_nodes])
        if threshold == np.inf:
            continue
        columns[node], thresholds[node], children[node], n_low = column, threshold, n_nodes, 0
        for place, row in enumerate(own):
            own[place], own[n_low] = own[n_low], row
            n_low += not by_column[column, row] > threshold
        low, high, n_nodes = n_nodes, n_nodes + 1, n_nodes + 2
        starts[low], ends[low], starts[high], ends[high] = start, start + n_low, start + n_low, end
        depths[low] = depths[high] = depths[node] + 1
        for output in range(width + 1):
            totals[high, output] = totals[node, output] - totals[low, output]
        for child in range(low, high + 1):
            for output in range(width):
                total = totals[child, output] + _PRIOR_ROWS * means[node, output]
                means[child, output] = total / (totals[child, -1] + _PRIOR_ROWS)
    return columns[:n_nodes], thresholds[:n_nodes], children[:n_nodes], means[:n_nodes]


@fk.compiled(inline="always")
def _best_split(
    by_column: np.ndarray,
    order: np.ndarray,
    sums: np.ndarray,
    rows: np.ndarray,
    total: np.ndarray,
    low_total: np.ndarray,
) -> tuple[int, float]:
    """The try that most lowers the squared error, if any does. It fills in ``low_total``."""
    best, best_column, best_threshold = _ROUNDING * total[-1], 0, np.inf
    for _ in range(_N_TRIES):
        column = order[int(_uniform() * len(order))]
        values = by_column[column]
        first, second = (
            values[rows[int(_uniform() * len(rows))]],
            values[rows[int(_uniform() * len(rows))]],
        )
        threshold = first + (second - first) * _uniform()
        weight = _sum_below(sums[-1], values, rows, threshold)
        if not _ROUNDING < weight / total[-1] < 1 - _ROUNDING:
            continue
        gain = 0.0
        for output in range(len(sums) - 1):
            below = _sum_below(sums[output], values, rows, threshold)
            gain += (below - total[output] * weight / total[-1]) ** 2
        gain *= total[-1] / (weight * (total[-1] - weight))
        if gain > best * (1 + _ROUNDING):
            best, best_column, best_threshold = gain, column, threshold
    for output in range(len(sums) if best_threshold < np.inf else 0):
        low_total[output] = _sum_below(sums[output], by_column[best_column], rows, best_threshold)
    return best_column, best_threshold


@fk.compiled(inline="always")
def _uniform() -> float:
    return np.random.random()  # noqa: NPY002


@fk.compiled(inline="always")
def _sum_below(amounts: np.ndarray, values: np.ndarray, rows: np.ndarray, limit: float) -> float:
    total = 0.0
    for row in rows:
        total += amounts[row] * (not values[row] > limit)
    return total
