"""Whether a view knows anything."""

from __future__ import annotations

import numpy as np

import fusionkit as fk


def association(scores: np.ndarray, y: fk.Labels) -> np.ndarray:
    """For each view, a z-statistic for its scores being higher where the truth is.

    It is about standard normal for a view that knows nothing, and negative for a reversed one.
    Missing scores count for nothing.
    """
    known = ~np.isnan(scores)
    means = np.sum(scores, axis=0, where=known) / np.maximum(known.sum(axis=0), 1)
    agreement = np.einsum("ic,ivc->iv", y.deviations, np.where(known, scores - means, 0))
    sizes = np.linalg.norm(agreement, axis=0)
    return agreement.sum(axis=0) / np.where(sizes > 0, sizes, 1)


def rank_association(scores: np.ndarray, y: fk.Labels) -> float:
    """The same for one view's (rows, classes) scores, by their ranks.

    It is slower, but has power where a class is rare or the scores are skewed.
    """
    has = ~np.isnan(scores).any(axis=1)
    return fk.rank_association(scores[has], y.truth[has])


def extremity(scores: np.ndarray, y: fk.Labels) -> float:
    """A z-statistic, in size, for the scores being far from their mean where the truth is high."""
    gaps = np.abs(scores - np.nan_to_num(scores).mean(axis=0))
    # With two classes the columns mirror each other, and their statistics would cancel.
    columns = [-1] if y.n_classes == 2 else list(range(y.n_classes))
    return abs(rank_association(gaps[:, columns], y.columns(columns)))
