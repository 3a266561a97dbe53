"""Learners whose scores join the views' own, as if they were further views."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.evidence import skill

_LEAST_SKILL = 2.5

Expert = tuple[fk.Learner, list[str]]
"""A learner, and the feature views that it reads."""
Opinion = tuple[Expert, np.ndarray]
"""An expert, and its scores for some rows."""


def train(experts: list[Expert], X: fk.Views, y: fk.Labels) -> list[Opinion]:
    """Fit each expert. Its opinion of these rows is held out."""
    return list(fk.map_jobs(_train_one, [(*expert, X.only(expert[1]), y) for expert in experts]))


def _train_one(learner: fk.Learner, views: list[str], X: fk.Views, y: fk.Labels) -> Opinion:
    return (learner, views), learner.fit_held_out(X, y)


def ask(experts: list[Expert], X: fk.Views) -> list[Opinion]:
    return [((learner, views), learner.predict(X.only(views))) for learner, views in experts]


def panel(X: fk.Views, opinions: list[Opinion]) -> fk.Views:
    """The score views, followed by the experts."""
    parts = [X.scores, *(scores[:, None] for _, scores in opinions)]
    return X.replace(scores=np.concatenate(parts, axis=1), view_names=None) if opinions else X


def screen(evidence: np.ndarray, y: fk.Labels) -> np.ndarray:
    """Each view's skill, or zero if it knows no more than chance. The best view always stays.

    With few rows no view may be significant, so one must also be well behind the best to go.
    """
    statistics = skill(evidence, y)
    bar = min(_LEAST_SKILL, statistics.max() / 2, statistics.max())
    return np.where(statistics >= bar, np.maximum(statistics, 1e-9), 0)
