"""Which experts are tried, and their training."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.strategies.auto.predictor import Expert

_MOST_WIDTH = 5_000
"""Scores a row. Distances between wider rows cost much, and there are few rows for each class."""
_MOST_SINGLE_VIEWS = 16
"""Of more views than this, only the strongest get an expert of their own."""

NewLearner = Callable[[str], fk.Learner | None]
"""From the name of a part of ``auto`` to a fresh learner, or None if that part is turned off."""


def on_scores(new_learner: NewLearner, X: fk.Views, strength: np.ndarray) -> list[Expert]:
    """A learner on all the scores, and votes by all of them and by each view's."""
    if X.scores[0].size > _MOST_WIDTH:
        return []
    views = list(range(len(X.names)))
    strongest = sorted(np.argsort(-strength)[:_MOST_SINGLE_VIEWS].tolist())
    plans = _plans(new_learner, "score_learner", views, strongest)
    return [Expert(learner, spaces={"scores": some}) for learner, some in plans]


def on_features(new_learner: NewLearner, X: fk.Views) -> list[Expert]:
    """The same for the features, if there are any."""
    names = X.feature_views
    plans = _plans(new_learner, "feature_learner", names, names) if names else []
    return [Expert(learner, features=some) for learner, some in plans]


def _plans(new_learner: NewLearner, part: str, views: list, single: list) -> list[tuple[Any, list]]:
    voters = [views, *([view] for view in single if len(views) > 1)]
    plans = [(new_learner(part), views), *((new_learner("vote_learner"), some) for some in voters)]
    return [plan for plan in plans if plan[0] is not None]


@attrs.frozen
class Trained:
    expert: Expert
    held_out: np.ndarray
    """Its (rows, classes) scores for the rows that it was trained on."""

    def __getitem__(self, rows: np.ndarray) -> Trained:
        return Trained(self.expert, self.held_out[rows])


def train(experts: list[Expert], X: fk.Views, y: fk.Labels) -> list[Trained]:
    return list(fk.map_jobs(_train_one, [(e, e.reads(X, y.task), y) for e in experts]))


def _train_one(expert: Expert, X: fk.Views, y: fk.Labels) -> Trained:
    return Trained(expert, expert.learner.fit_held_out(X, y))
