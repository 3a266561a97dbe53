"""The threshold of split conformal prediction."""

from __future__ import annotations

import math

import numpy as np


def check_coverage(coverage: float | None) -> None:
    if coverage is not None and not 0 < coverage < 1:
        raise ValueError(f"coverage must lie between 0 and 1, as in 0.9; got {coverage!r}.")


def conformal_quantile(misfits: np.ndarray, weight: np.ndarray, coverage: float) -> float:
    """The misfit that a new row stays within with probability ``coverage``.

    The new row counts as one more of these held-out rows, with the worst misfit of all.
    """
    order = np.argsort(misfits)
    reached = np.cumsum(weight[order]) / (weight.sum() + weight.mean())
    enough = np.searchsorted(reached, coverage - 1e-12)  # Rounding must not ask for one more row.
    if enough == len(order):
        raise ValueError(
            f"coverage={coverage} needs at least {math.ceil(coverage / (1 - coverage) - 1e-9):,} "
            f"held-out rows. With {len(order):,}, the most that can be promised is "
            f"{math.floor(1000 * reached[-1]) / 1000}."
        )
    return float(misfits[order[enough]])
