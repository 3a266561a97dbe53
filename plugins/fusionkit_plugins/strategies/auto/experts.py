"""Which experts are tried, and their training."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.strategies.auto.predictor import Expert

_MOST_WIDTH = 5_000
"""Scores a row. Distances between wider rows cost much, and there are few rows for each class."""
_MOST_SINGLE_VIEWS = 16
"""Of more views than this, only the strongest get an expert of their own."""


def candidates(
    new_learner: Callable[[str], fk.Learner | None], X: fk.Views, strength: np.ndarray
) -> list[Expert]:
    """The experts worth a trial. ``new_learner`` gives the learner of a part, if there is one."""
    planned = [(new_learner(part), reads) for part, reads in _plans(X, strength)]
    return [Expert(learner, **reads) for learner, reads in planned if learner is not None]


def _plans(X: fk.Views, strength: np.ndarray) -> Iterator[tuple[str, dict]]:
    features, views = X.feature_views, list(range(len(X.names)))
    has_space = X.scores[0].size <= _MOST_WIDTH
    if has_space:
        yield "score_learner", {"spaces": {"scores": views}}
    if features:
        yield "feature_learner", {"features": features}
        for some in [features, *([name] for name in features if len(features) > 1)]:
            yield "vote_learner", {"features": some}
    elif has_space:
        strongest = sorted(np.argsort(-strength)[:_MOST_SINGLE_VIEWS].tolist())
        for numbers in [views, *([view] for view in strongest if len(views) > 1)]:
            yield "vote_learner", {"spaces": {"scores": numbers}}


@attrs.frozen
class Trained:
    expert: Expert
    held_out: np.ndarray
    """Its (rows, classes) scores for the rows that it was trained on."""


def train(experts: list[Expert], X: fk.Views, y: fk.Labels) -> list[Trained]:
    return list(fk.map_jobs(_train_one, [(e, e.reads(X, y.task), y) for e in experts]))


def _train_one(expert: Expert, X: fk.Views, y: fk.Labels) -> Trained:
    return Trained(expert, expert.learner.fit_held_out(X, y))
