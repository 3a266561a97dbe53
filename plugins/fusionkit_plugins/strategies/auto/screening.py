"""Leave out the views that know no more than chance."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.pooling.predictor import Inputs
from fusionkit_plugins.pooling.rules import pooling_rule

_LEAST_SKILL = 2.5
"""A z-statistic that a view of noise reaches less than once in a hundred times."""
_SECOND_CHANCE = 1.0
"""Taken off the two-sided statistic, so that it lets hardly any more noise in."""
_ROWS = 5_000
"""A view that this many rows can't tell from noise adds nothing."""


@fk.single_threaded_blas()
def screen(X: fk.Views, y: fk.Labels) -> tuple[Inputs, np.ndarray]:
    """What keeps the views that know something, and those views' skill. The best always stays.

    With few rows no view may be significant, so one must also be well behind the best to go.
    """
    rows, y = y.sample(_ROWS)
    values = y.task.to_additive(X.scores[rows])
    statistics = _score_test(values, y)
    for view in np.flatnonzero(statistics < _LEAST_SKILL):  # A second opinion before one goes.
        own = values[:, view]
        # A view may also know something by being extreme, in either direction.
        others = _rank_test(own, y), _extremity(own, y) - _SECOND_CHANCE
        statistics[view] = max(statistics[view], *others)
    kept = np.flatnonzero(statistics >= min(_LEAST_SKILL, statistics.max() / 2, statistics.max()))
    filler = pooling_rule(y.task).fit_filler(values, y)
    return Inputs(y.task, kept, filler), statistics[kept]


def _score_test(scores: np.ndarray, y: fk.Labels) -> np.ndarray:
    """For each view, a z-statistic for its scores being higher where the truth is.

    It is about standard normal for a view that knows nothing, and negative for a reversed one.
    Missing scores count for nothing.
    """
    known = ~np.isnan(scores)
    means = np.sum(scores, axis=0, where=known) / np.maximum(known.sum(axis=0), 1)
    agreement = np.einsum("ic,ivc->iv", y.deviations, np.where(known, scores - means, 0))
    sizes = np.linalg.norm(agreement, axis=0)
    return agreement.sum(axis=0) / np.where(sizes > 0, sizes, 1)


def _rank_test(scores: np.ndarray, y: fk.Labels) -> float:
    """The same for one view's (rows, classes) scores, by their ranks.

    It is slower, but has power where a class is rare or the scores are skewed.
    """
    has = ~np.isnan(scores).any(axis=1)
    return fk.rank_association(scores[has], y.truth[has])


def _extremity(scores: np.ndarray, y: fk.Labels) -> float:
    """A z-statistic, in size, for the scores being far from their mean where the truth is high."""
    gaps = np.abs(scores - np.nan_to_num(scores).mean(axis=0))
    # With two classes the columns mirror each other, and their statistics would cancel.
    columns = [-1] if y.n_classes == 2 else list(range(y.n_classes))
    return abs(_rank_test(gaps[:, columns], y.columns(columns)))
