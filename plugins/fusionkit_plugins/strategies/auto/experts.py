"""Choose and train the experts."""

from __future__ import annotations

import itertools

import numpy as np

import fusionkit as fk
from fusionkit_plugins.strategies.auto.predictor import Expert
from fusionkit_plugins.strategies.auto.screening import screen

MAX_WIDTH = 5_000
_FEW_ROWS, _FEW_CELLS = 2_500, 10_000_000
_FEATURE_VOTE_ROWS = 6_000

Trained = tuple[Expert, np.ndarray]
"""An expert, and its held-out scores for the training rows."""


def on_features(auto: fk.Strategy, X: fk.Views, y: fk.Labels) -> tuple[list[Trained], list[str]]:
    """The experts, and the feature views that their votes show to know anything."""
    useful = X.feature_views
    if not useful:
        return [], []
    rows, sample = y.sample(_FEATURE_VOTE_ROWS)
    voters = [e for name in useful for e in _planned(auto, "vote_learner", features=[name])]
    votes = _train(voters, X if len(rows) == len(X) else X[rows], sample)
    if votes:
        logs = np.log(np.stack([scores for _, scores in votes], axis=1) + y.task.floor)
        votes = list(itertools.compress(votes, screen(logs, sample)))
        useful = [expert.features[0] for expert, _ in votes]
    votes = votes if len(rows) == len(X) else []
    together = _planned(auto, "feature_learner", features=useful)
    if len(votes) > 1:
        together += _planned(auto, "vote_learner", features=useful)
    return votes + _train(together, X, y), useful


def on_scores(auto: fk.Strategy, X: fk.Views, y: fk.Labels) -> list[Trained]:
    if X.scores[0].size > MAX_WIDTH:
        return []
    views = list(range(len(X.names)))
    planned = _planned(auto, "score_learner", spaces={"scores": views})
    if not X.feature_views and len(y) <= _FEW_ROWS and X.scores.size <= _FEW_CELLS:
        for some in [views, *([view] for view in views if len(views) > 1)]:
            planned += _planned(auto, "vote_learner", spaces={"scores": some})
    return _train(planned, X, y)


def _planned(auto: fk.Strategy, part: str, **reads: object) -> list[Expert]:
    return [] if getattr(auto, part) is None else [Expert(auto.part(part), **reads)]  # type: ignore[arg-type]


def _train(experts: list[Expert], X: fk.Views, y: fk.Labels) -> list[Trained]:
    return list(fk.map_jobs(_train_one, [(e, e.reads(X, y.task), y) for e in experts]))


def _train_one(expert: Expert, X: fk.Views, y: fk.Labels) -> Trained:
    return expert, expert.learner.fit_held_out(X, y)
