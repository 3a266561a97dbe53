"""The ranking loss of Herbrich et al. (2000) and Joachims (2002), without forming the pairs."""

from __future__ import annotations

from typing import Any

import numpy as np

import fusionkit as fk
from fusionkit_plugins.losses import Sides, shares

_LEAST_GAIN = 1e-13  # A cut that gains less than this is rounding.


class PairwiseHinge(fk.Loss):
    """The mean of (1 - f_i + f_j)₊ over all positives i and negatives j: a bound on 1 - AUC."""

    def value(self, pos: np.ndarray, neg: np.ndarray, weights: Sides | None = None) -> float:
        (of_pos, of_neg), order = shares(pos, neg, weights), np.argsort(-neg)
        n_above = np.searchsorted(-neg[order], 1 - pos)
        sums, mass = (np.append(0, np.cumsum(x[order]))[n_above] for x in (of_neg * neg, of_neg))
        return float(np.sum(of_pos * (sums + mass * (1 - pos))))

    def prox(
        self, pos: np.ndarray, neg: np.ndarray, step: float, weights: Sides | None = None
    ) -> Sides:
        pos_order, neg_order = np.argsort(-pos), np.argsort(-neg)
        lowered, descending = pos[pos_order] - 1.0, neg[neg_order].astype(float)
        of_pos, of_neg = shares(pos, neg, weights)
        a, b = step * of_pos[pos_order], of_neg[neg_order]
        _prox_sorted(lowered, descending, a, b, weights is not None)
        pos, neg = np.empty(len(pos)), np.empty(len(neg))
        pos[pos_order], neg[neg_order] = lowered + 1, descending
        return pos, neg


@fk.compiled
def _prox_sorted(
    pos: np.ndarray, neg: np.ndarray, a: np.ndarray, b: np.ndarray, uneven: bool
) -> None:
    """The prox of ``Σ a_i·b_j·(neg_j - pos_i)₊``, in place, for two falling sequences.

    This is total variation on a bipartite graph, solved by Hochbaum's divide and conquer: a run of
    each side either ends at one level, or a minimum cut parts it into those above and below. The
    cut takes the rows by their height above the level for each unit of weight, so ``uneven``
    weights need a sort in each run.
    """
    # With each run: the weight of the negatives above it, and of the positives below it.
    runs: list[Any] = [(np.arange(len(pos)), np.arange(len(neg)), 0.0, 0.0)]
    while runs:
        p, n, above, below = runs.pop()
        total, remaining = 0.0, below
        for i in p:
            total += pos[i] + a[i] * above
            remaining += a[i]
        for j in n:
            total += neg[j] - b[j] * below
        level, is_one_sided = total / (len(p) + len(n)), len(p) == 0 or len(n) == 0
        if uneven and not is_one_sided:
            p[:] = p[np.argsort((level - pos[p]) / a[p])]
            n[:] = n[np.argsort((level - neg[n]) / b[n])]
        least, cut, cost, taken, i = -_LEAST_GAIN, (0, 0, above, below), 0.0, above, 0
        for j in range(0 if is_one_sided else len(n) + 1):
            while i < len(p) and pos[p[i]] + a[p[i]] * taken > level:
                cost += level - pos[p[i]] - a[p[i]] * taken
                remaining -= a[p[i]]
                i += 1
            if cost < least and (i < len(p) or j < len(n)):
                least, cut = cost, (i, j, taken, remaining)
            if j < len(n):
                cost += level - neg[n[j]] + b[n[j]] * remaining
                taken += b[n[j]]
        i, j, taken, remaining = cut
        if i or j:
            runs.append((p[:i], n[:j], above, remaining))
            runs.append((p[i:], n[j:], taken, below))
            continue
        for i in p:
            pos[i] = pos[i] + a[i] * above if is_one_sided else level
        for j in n:
            neg[j] = neg[j] - b[j] * below if is_one_sided else level
