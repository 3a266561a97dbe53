"""The ranking loss of Herbrich et al. (2000) and Joachims (2002), without forming the pairs."""

from __future__ import annotations

import numpy as np

import fusionkit as fk

_LEAST_GAIN = 1e-13  # A cut that gains less than this is rounding.


class PairwiseHinge(fk.Loss):
    """The mean of (1 - f_i + f_j)₊ over all positives i and negatives j: a bound on 1 - AUC."""

    def value(self, pos: np.ndarray, neg: np.ndarray) -> float:
        descending = -np.sort(-neg)
        n_above = np.searchsorted(-descending, 1 - pos)
        sums = np.concatenate([[0], np.cumsum(descending)])
        return float(np.sum(sums[n_above] + n_above * (1 - pos)) / (len(pos) * len(neg)))

    def prox(self, pos: np.ndarray, neg: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
        pos_order, neg_order = np.argsort(-pos), np.argsort(-neg)
        lowered, descending = pos[pos_order] - 1.0, neg[neg_order].astype(float)
        _prox_sorted(lowered, descending, step / (len(pos) * len(neg)))
        pos, neg = np.empty(len(pos)), np.empty(len(neg))
        pos[pos_order], neg[neg_order] = lowered + 1, descending
        return pos, neg


@fk.compiled
def _prox_sorted(pos: np.ndarray, neg: np.ndarray, weight: float) -> None:
    """The prox of ``weight · Σ (neg_j - pos_i)₊``, in place, for two falling sequences.

    This is total variation on a bipartite graph, solved by Hochbaum's divide and conquer: a run of
    each side either ends at one level, or a minimum cut parts it into those above and below.
    """
    runs = [(0, len(pos), 0, len(neg))]
    while runs:
        p_start, p_end, n_start, n_end = runs.pop()
        lift, drop = weight * n_start, weight * (len(pos) - p_end)
        total = 0.0
        for i in range(p_start, p_end):
            total += pos[i] + lift
        for j in range(n_start, n_end):
            total += neg[j] - drop
        level = total / (p_end - p_start + n_end - n_start)
        is_one_sided = p_start == p_end or n_start == n_end
        least, cut, cost, i = -_LEAST_GAIN, (p_start, n_start), 0.0, p_start
        for j in range(n_start, n_start if is_one_sided else n_end + 1):
            while i < p_end and pos[i] + weight * j > level:
                cost += level - pos[i] - weight * j
                i += 1
            if cost < least and (i < p_end or j < n_end):
                least, cut = cost, (i, j)
            if j < n_end:
                cost += level - neg[j] + weight * (len(pos) - i)
        if cut != (p_start, n_start):
            runs.append((p_start, cut[0], n_start, cut[1]))
            runs.append((cut[0], p_end, cut[1], n_end))
            continue
        for i in range(p_start, p_end):
            pos[i] = pos[i] + lift if is_one_sided else level
        for j in range(n_start, n_end):
            neg[j] = neg[j] - drop if is_one_sided else level
