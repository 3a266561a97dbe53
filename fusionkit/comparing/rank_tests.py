"""Tests on ranks, as in Demšar (2006), that hold for ties and for few data sets."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats


def friedman(ranks: np.ndarray) -> tuple[float, float]:
    """The tie-corrected statistic of (data sets, methods) ranks, and its p-value."""
    n_methods = ranks.shape[1]
    centred = ranks - (n_methods + 1) / 2
    if not centred.any():
        return 0.0, 1.0
    statistic = float((n_methods - 1) * np.sum(centred.sum(axis=0) ** 2) / np.sum(centred**2))
    if n_methods == 2:  # This is the sign test, for which chi-squared is too bold.
        wins, losses = np.sum(centred < 0, axis=0).tolist()
        return statistic, float(stats.binomtest(wins, wins + losses).pvalue)
    return statistic, float(stats.chi2.sf(statistic, n_methods - 1))


def signed_rank(differences: np.ndarray) -> tuple[float, float]:
    """Wilcoxon's sum of signed ranks, and its two-sided p-value. Zeros are left out.

    The p-value is exact even with ties, where SciPy may turn to the normal approximation.
    """
    differences = differences[differences != 0]
    ranks = (2 * stats.rankdata(np.abs(differences))).astype(int)  # Doubled, so ties are whole.
    chance_of_sum = np.ones(1)
    for rank in ranks:
        chance_of_sum = (np.pad(chance_of_sum, (0, rank)) + np.pad(chance_of_sum, (rank, 0))) / 2
    above, below = ranks[differences > 0].sum(), ranks[differences < 0].sum()
    tail = float(chance_of_sum[: min(above, below) + 1].sum())
    return float(above - below) / 2, min(1.0, 2 * tail)


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values, raised to allow for their number."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return np.maximum.accumulate(scaled).clip(max=1)[np.argsort(order)].tolist()


def fewest_samples(n_tests: int, alpha: float) -> int:
    """How many a corrected signed-rank test needs: n wins out of n give p = 2 / 2**n."""
    return math.floor(math.log2(2 * n_tests / alpha)) + 1
