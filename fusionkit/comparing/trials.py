"""Fit methods on the training rows of each split, and collect their results for its test rows."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from fusionkit.comparing.per_task import TaskProfile, profile_of
from fusionkit.comparing.progress import with_progress
from fusionkit.comparing.scoring import Predictions
from fusionkit.data.folds import read_splits
from fusionkit.data.labels import Labels, Split
from fusionkit.data.views import Views
from fusionkit.interfaces.task import Task
from fusionkit.model.training import Training
from fusionkit.model.view_learners import with_scores
from fusionkit.optimize.ranking import defined_mean
from fusionkit.registry.names import resolve
from fusionkit.runtime import sharing
from fusionkit.runtime.workers import map_jobs

_Outcome = tuple[dict[str, np.ndarray], float, Any]
"""One split's answers, the seconds that they took, and the model if it is kept."""


@attrs.frozen
class Method:
    """A strategy, on all the views or on some."""

    strategy: Any
    views: Sequence[Sequence[int]] | None = None
    """The views' numbers in each split."""
    keeps_models: bool = False
    normalizer: str | None = None
    """In place of the comparison's own."""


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
    max_views: int | None = None
    coverage: float | None = None
    _scores: list[tuple[np.ndarray, np.ndarray]] = attrs.field(factory=list, init=False)

    @property
    def profile(self) -> TaskProfile:
        return profile_of(self.y.task)

    def on_views(self, strategy: Any, views: Sequence[int]) -> Method:
        """A strategy on the same views in every split."""
        return Method(strategy, [views] * len(self.splits))

    def alone(self, view: int) -> Method:
        """One view as it is."""
        return attrs.evolve(
            self.on_views("average", [view]), normalizer=self.profile.view_normalizer
        )

    def train_views(self, learner: Any) -> None:
        """Give each split scores: held out for its training rows, predicted for its test rows."""
        options = {} if learner is None else {"learner": learner}
        jobs = (
            (self.profile.trainer("average", **options), self.X[a], self.y[a], self.X[b])
            for a, b in self.splits
        )
        self._scores = self._by_split(_score, jobs, "Training views")
        self.normalizer = "identity"

    def run(self, methods: list[Method], title: str) -> list[Predictions]:
        total = len(methods) * len(self.splits)
        outcomes = list(
            with_progress(map_jobs(_try, self._jobs(methods)), total, title, self.progress)
        )
        return [_joined(outcomes[number :: len(methods)]) for number in range(len(methods))]

    def hiding(self, view: int, models: Sequence[Any]) -> Predictions:
        """What each split's fitted model says when a view's scores go missing."""
        tests = (test for _, _, test in self._data())
        return _joined(list(map_jobs(_hide, ((m, t, view) for m, t in zip(models, tests)))))

    def rank_views(self, n_views: int) -> list[list[int]]:
        """For each split, the views that its training rows find most useful, the best first."""
        jobs = ((train, y, n_views, self.normalizer) for train, y, _ in self._data())
        return self._by_split(self._rank_views, jobs, "Ranking views")

    def rank_views_overall(self, n_views: int) -> list[int]:
        """The same for all rows; or for the last split's, if the views had to be trained."""
        counts = self.y.weight > 0
        X, y = self._split(-1)[:2] if self._scores else (self.X[counts], self.y[counts])
        return self._rank_views(X, y, n_views, self.normalizer)

    @staticmethod
    def _rank_views(X: Views, y: Labels, n_views: int, normalizer: Any) -> list[int]:
        return y.task.extension("estimator").fitting.rank_views(X, y, n_views, normalizer)

    def _data(self) -> Iterator[tuple[Views, Labels, Views]]:
        return map(self._split, range(len(self.splits)))

    def _split(self, number: int) -> tuple[Views, Labels, Views]:
        """The training rows with their labels, and the test rows."""
        train, test = self.splits[number]
        if not self._scores:
            return self.X[train], self.y[train], self.X[test]
        held_out, predicted = self._scores[number]
        if self.y.time is not None:  # The earliest training rows have no held-out score.
            train = train[np.sort(np.concatenate([rows for _, rows in self.y[train].splits()]))]
        X = with_scores(self.X[train], held_out)
        return X, self.y[train], with_scores(self.X[test], predicted)

    def _jobs(self, methods: list[Method]) -> Iterator[tuple[Any, ...]]:
        for number, data in enumerate(self._data()):
            cache = sharing.Cache()
            for method in methods:
                coverage = self.coverage if method.keeps_models else None
                model = self.profile.fuser(
                    method.strategy,
                    normalizer=method.normalizer or self.normalizer,
                    max_views=self.max_views,
                    coverage=coverage,
                )
                joint = self.joint or resolve("strategy", method.strategy).batch_only
                views = None if method.views is None else tuple(sorted(method.views[number]))
                yield cache, model, views, *data, joint, method.keeps_models

    def _by_split(self, function: Any, jobs: Any, title: str) -> list[Any]:
        return list(with_progress(map_jobs(function, jobs), len(self.splits), title, self.progress))


def _score(model: Any, train: Views, y: Labels, test: Views) -> tuple[np.ndarray, np.ndarray]:
    model.fit_training(Training.of(train, y))
    return model.held_out_scores_, model.view_scores(test)


def _try(
    cache: sharing.Cache,
    model: Any,
    views: tuple[int, ...] | None,
    train: Views,
    y: Labels,
    test: Views,
    joint: bool,
    keeps_model: bool,
) -> _Outcome:
    start, profile = time.perf_counter(), profile_of(y.task)
    answers = {form: row.repeat(len(test), axis=0) for form, row in profile.fallback(y).items()}
    answered = np.ones(len(test), bool)
    if views is not None:
        # Methods on the same views get the same arrays, and so can share a fitted normalizer.
        train, usable = cache.call(_choose, train, views, y.task)
        test, answered = cache.call(_choose, test, views, y.task)
        y, answered = y if usable.all() else y[usable], answered.copy()
    if len(train) and len(test):
        with sharing.sharing(cache):
            model.fit_training(Training.of(train, y), test if joint else None)
            scores = model.unlabeled_scores_ if joint else None
            if not joint and model.used_ is not None and not (has := model.can_answer(test)).all():
                test, answered[answered] = test[has], has
            scores = model.ranking_scores(test) if scores is None else scores
            found = profile.answers(model, scores)
            if model.coverage is not None:
                found["regions"] = regions = profile.regions(model, test, found)
                answers["regions"] = np.full((len(answered), *regions.shape[1:]), profile.no_region)
        for form, values in found.items():
            answers[form][answered] = values
    return answers, time.perf_counter() - start, model if keeps_model else None


def _hide(model: Any, test: Views, view: int) -> _Outcome:
    scores, profile = test.scores.astype(float), profile_of(model.task_)
    others = [v for v in model.used_ or range(len(test.names)) if v != view]
    present = profile.presence(test)
    scores[present[:, others].any(axis=1), view] = np.nan
    # A row with none of the model's views can't be fused, so it gets the mean of those it has.
    if model.used_ is not None and not (has := present[:, model.used_].any(axis=1)).all():
        scores[~has] = defined_mean(scores[~has], axis=1)[:, None]
    fused = model.ranking_scores(test.replace(scores=scores))
    return profile.answers(model, fused), 0.0, None


def _joined(outcomes: list[_Outcome]) -> Predictions:
    answers, seconds, models = zip(*outcomes)
    joined = {form: np.concatenate([one[form] for one in answers]) for form in answers[0]}
    return Predictions(joined, sum(seconds), tuple(one for one in models if one is not None))


def _choose(X: Views, views: tuple[int, ...], task: Task) -> tuple[Views, np.ndarray]:
    """Some score views, less the others' features, for the rows that have one; and which do."""
    names = [X.names[view] for view in views]
    features = [name for name in X.feature_views if name in names or name not in X.names]
    X = X.only(features).replace(scores=X.scores[:, views], view_names=names)
    has_one = np.asarray(profile_of(task).presence(X).any(axis=1))
    return (X if has_one.all() else X[has_one]), has_one
