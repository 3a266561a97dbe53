"""Randomised regression trees, grown and walked in compiled loops."""

from __future__ import annotations

import functools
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
_WALK_ROWS = 256
"""Walked down a tree together, so that the processor can overlap their steps."""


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

    def validate(self) -> None:
        # The compiled walk trusts these numbers.
        reached = np.append(self.roots, self.children + (self.thresholds < np.inf))
        are_unsigned = all(a.dtype.kind == "u" for a in (self.roots, self.columns, self.children))
        if not are_unsigned or max(reached.max(), self.children.max()) >= len(self.means):
            raise ValueError("The trees point to nodes that they do not have.")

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
        return cls(roots, columns, thresholds, children + roots.repeat(sizes), means)

    def mean(self, values: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
        """Each row's mean leaf: over all trees, or those that (trees, rows) ``counts`` marks."""
        if self._n_columns > values.shape[1]:
            raise ValueError(f"The trees need more columns than {values.shape[1]}.")
        nodes = self.roots, self.columns, self.thresholds, self.children, self.means
        return _walk(np.ascontiguousarray(values), counts, *nodes)

    @functools.cached_property
    def _n_columns(self) -> int:
        return int(self.columns.max()) + 1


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


@fk.compiled
def _walk(
    values: np.ndarray,
    counts: np.ndarray | None,
    roots: np.ndarray,
    columns: np.ndarray,
    thresholds: np.ndarray,
    children: np.ndarray,
    means: np.ndarray,
) -> np.ndarray:
    sums, n_trees = np.zeros((len(values), means.shape[1])), np.zeros((len(values), 1))
    walking, nodes = np.empty(_WALK_ROWS, np.uint32), np.empty(len(values), np.uint32)
    for start in range(0, len(values), _WALK_ROWS):
        block = range(start, min(start + _WALK_ROWS, len(values)))
        for tree, root in enumerate(roots):
            n_walking = 0
            for row in block:
                walking[n_walking], nodes[row] = row, root
                n_walking += True if counts is None else counts[tree, row]
            for _ in range(_MOST_DEPTH):
                rows, n_walking = walking[:n_walking], 0
                for row in rows:  # Those that reach a leaf drop out, without a branch.
                    node = nodes[row]
                    node = children[node] + (values[row, columns[node]] > thresholds[node])
                    walking[n_walking], nodes[row] = row, node
                    n_walking += thresholds[node] < np.inf
            for row in block:
                if counts is None or counts[tree, row]:
                    n_trees[row, 0] += 1
                    for output in range(means.shape[1]):
                        sums[row, output] += means[nodes[row], output]
    return sums / n_trees
