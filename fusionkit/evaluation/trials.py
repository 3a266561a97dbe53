"""Fit methods on the training rows of each split, and collect their results for its test rows."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np
from tqdm.auto import tqdm

from fusionkit.data.folds import read_splits
from fusionkit.data.labels import Labels, Split
from fusionkit.data.views import Views
from fusionkit.estimators.fusion_classifier import FusionClassifier
from fusionkit.estimators.score_fusion import ScoreFusion
from fusionkit.estimators.view_learners import with_scores
from fusionkit.evaluation.coverage import presence
from fusionkit.evaluation.scoring import Predictions
from fusionkit.registry.names import resolve
from fusionkit.runtime import sharing
from fusionkit.runtime.workers import map_jobs
from fusionkit.tasks.training import Training


@attrs.frozen
class Method:
    """A strategy, on all the views or on those with the given numbers."""

    strategy: Any
    views: tuple[int, ...] | None = None


def make_splits(cv: Any, X: Views, labels: Labels) -> list[Split]:
    """The splits of ``cv``, checked, and without the rows that have no weight."""
    splits = read_splits(cv, X, labels)
    counts = labels.weight > 0
    return [(train[counts[train]], test[counts[test]]) for train, test in splits]


@attrs.define
class Trials:
    """Runs methods on fixed splits. Within a split, they share whatever they compute alike."""

    X: Views
    y: Labels
    splits: list[Split]
    normalizer: Any
    joint: bool
    progress: bool | None
    _scores: list[tuple[np.ndarray, np.ndarray]] = attrs.field(factory=list, init=False)

    def train_views(self, learner: Any) -> None:
        """Give each split scores: held out for its training rows, predicted for its test rows."""
        jobs = ((learner, self.X[a], self.y[a], self.X[b]) for a, b in self.splits)
        self._scores = list(self._shown(map_jobs(_score, jobs), len(self.splits), "Training views"))
        self.normalizer = "identity"

    def run(self, methods: list[Method], title: str) -> list[Predictions]:
        total = len(methods) * len(self.splits)
        results = list(self._shown(map_jobs(_try, self._jobs(methods)), total, title))
        by_method = (zip(*results[number :: len(methods)]) for number in range(len(methods)))
        return [Predictions(np.vstack(s), np.vstack(p), sum(t)) for s, p, t in by_method]

    def _jobs(self, methods: list[Method]) -> Iterator[tuple[Any, ...]]:
        for number, (train, test) in enumerate(self.splits):
            pair = [self.X[train], self.X[test]]
            if self._scores:
                pair = [with_scores(*both) for both in zip(pair, self._scores[number])]
            cache, y = sharing.Cache(), self.y[train]
            for method in methods:
                model = ScoreFusion(method.strategy, normalizer=self.normalizer)
                joint = self.joint or resolve("strategy", method.strategy).batch_only
                yield cache, model, method.views, *pair, y, joint

    def _shown(self, results: Iterator[Any], total: int, title: str) -> Any:
        hidden = None if self.progress is None else not self.progress  # None: only on a terminal.
        return tqdm(
            results, title, total, leave=False, disable=hidden, delay=0 if self.progress else 1
        )


def _score(learner: Any, train: Views, y: Labels, test: Views) -> tuple[np.ndarray, np.ndarray]:
    model = FusionClassifier("average", learner).fit_training(Training.of(train, y))
    return model.held_out_scores_, model.view_scores(test)


def _try(
    cache: sharing.Cache,
    model: ScoreFusion,
    views: tuple[int, ...] | None,
    train: Views,
    test: Views,
    y: Labels,
    joint: bool,
) -> tuple[np.ndarray, np.ndarray, float]:
    start = time.perf_counter()
    # A row that has none of the chosen views can only be given the class frequencies.
    scores = np.tile(y.frequency, (len(test), 1))
    probabilities = scores.copy()
    answered = np.ones(len(test), bool)
    if views is not None:
        # Methods on the same views get the same arrays, and so can share a fitted normalizer.
        train, usable = cache.call(_choose, train, views)
        test, answered = cache.call(_choose, test, views)
        y = y if usable.all() else y[usable]
    if len(train) and len(test):
        with sharing.sharing(cache):
            model.fit_training(Training.of(train, y), test if joint else None)
            scores[answered] = fused = (
                model.unlabeled_scores_ if joint else model.ranking_scores(test)
            )
        probabilities[answered] = model.to_probabilities(fused)
    return scores, probabilities, time.perf_counter() - start


def _choose(X: Views, views: tuple[int, ...]) -> tuple[Views, np.ndarray]:
    """Some score views, less the others' features, for the rows that have one; and which do."""
    names = [X.names[view] for view in views]
    features = [name for name in X.feature_views if name in names or name not in X.names]
    X = X.only(features).replace(scores=X.scores[:, views], view_names=names)
    has_one = np.asarray(presence(X).any(axis=1))
    return (X if has_one.all() else X[has_one]), has_one
