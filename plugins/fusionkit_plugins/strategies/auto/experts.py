"""Which experts are tried, and their training."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.pooling.predictor import Expert
from fusionkit_plugins.pooling.rules import pooling_rule

_MOST_WIDTH = 5_000
"""Scores a row. Distances between wider rows cost much, and there are few rows for each class."""
_MOST_SINGLE_VIEWS = 16
"""Of more views than this, only the strongest get an expert of their own."""

NewLearner = Callable[[str], fk.Learner | None]
"""From the name of a part of ``auto`` to a fresh learner, or None if that part is turned off."""


def on_scores(new_learner: NewLearner, X: fk.Views, strength: np.ndarray) -> list[Expert]:
    """A learner on all the scores, and votes by all of them and by each view's.

    Views with features of their own vote by those instead. Their scores may be leave-one-out, in
    which nearness gives a row's own label away.
    """
    if X.scores[0].size > _MOST_WIDTH:
        return []
    views = list(range(len(X.names)))
    strongest = sorted(np.argsort(-strength)[:_MOST_SINGLE_VIEWS].tolist())
    voters = _voters(views, strongest) if X.context == X.feature_views else []
    plans = _plans(new_learner, "score_learner", views, voters)
    return [Expert(learner, spaces={"scores": some}) for learner, some in plans]


def on_all_scores(learner: fk.Learner, X: fk.Views) -> Expert:
    return Expert(learner, spaces={"scores": list(range(len(X.names)))})


def on_features(new_learner: NewLearner, X: fk.Views) -> list[Expert]:
    """The same for the features, if there are any."""
    names = X.feature_views
    plans = _plans(new_learner, "feature_learner", names, _voters(names, names)) if names else []
    return [Expert(learner, features=some) for learner, some in plans]


def _voters(views: list, single: list) -> list[list]:
    return [views, *([view] for view in single if len(views) > 1)]


def _plans(new_learner: NewLearner, part: str, views: list, voters: list) -> list[tuple[Any, list]]:
    plans = [(new_learner(part), views), *((new_learner("vote_learner"), some) for some in voters)]
    return [plan for plan in plans if plan[0] is not None]


@attrs.frozen
class Trained:
    expert: Expert
    held_out: np.ndarray
    """Its (rows, classes) scores for the rows that it was trained on."""

    def __getitem__(self, rows: np.ndarray) -> Trained:
        return Trained(self.expert, self.held_out[rows])


def train(
    experts: list[Expert], X: fk.Views, y: fk.Labels, base: np.ndarray, most_rows: int | None = None
) -> list[Trained]:
    """Fit each expert to improve on ``base``, on up to ``most_rows`` rows, and predict the rest."""
    if not experts:
        return []
    rows, sample = pooling_rule(y.task).expert_target(base, y).sample(most_rows or len(y))
    return list(fk.map_jobs(_train_one, [(e, e.reads(X, y.task), rows, sample) for e in experts]))


def _train_one(expert: Expert, X: fk.Views, rows: np.ndarray, y: fk.Labels) -> Trained:
    if len(rows) == len(X):
        return Trained(expert, expert.learner.fit_held_out(X, y))
    held_out, rest = np.empty((len(X), y.n_classes)), np.setdiff1d(np.arange(len(X)), rows)
    held_out[rows] = expert.learner.fit_held_out(X[rows], y)
    held_out[rest] = fk.map_rows(expert.learner.predict, X[rest])
    return Trained(expert, held_out)
