"""Leave out the views that know no more than chance."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.pooling.predictor import Inputs
from fusionkit_plugins.pooling.rules import pooling_rule
from fusionkit_plugins.skill import association, extremity, rank_association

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
    statistics = association(values, y)
    for view in np.flatnonzero(statistics < _LEAST_SKILL):  # A second opinion before one goes.
        own = values[:, view]
        # A view may also know something by being extreme, in either direction.
        others = rank_association(own, y), extremity(own, y) - _SECOND_CHANCE
        statistics[view] = max(statistics[view], *others)
    kept = np.flatnonzero(statistics >= min(_LEAST_SKILL, statistics.max() / 2, statistics.max()))
    filler = pooling_rule(y.task).fit_filler(values, y)
    return Inputs(y.task, kept, filler), statistics[kept]
