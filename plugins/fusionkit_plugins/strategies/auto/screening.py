"""Leave out the views that know no more than chance."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.skill import skill

_LEAST_SKILL = 2.5
"""A z-statistic that a view of noise reaches less than once in a hundred times."""


def screen(values: np.ndarray, y: fk.Labels) -> np.ndarray:
    """Each view's skill, or zero if it knows no more than chance. The best view always stays.

    With few rows no view may be significant, so one must also be well behind the best to go.
    """
    statistics = skill(values, y)
    bar = min(_LEAST_SKILL, statistics.max() / 2, statistics.max())
    return np.where(statistics >= bar, np.maximum(statistics, np.finfo(float).eps), 0)
