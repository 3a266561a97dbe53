"""Checks of the kinds that map rows to scores: strategies, weighters, normalizers and learners."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusionkit.data.views import Views
from fusionkit.tasks.classes.classification import Classification
from fusionkit.tasks.classes.multilabel import Multilabel
from fusionkit.tasks.classes.score_fusion import ScoreFusion
from fusionkit.tasks.search.estimator import RankFusion
from fusionkit.tasks.search.task import Retrieval
from fusionkit.tasks.values.regression_fusion import RegressionFusion
from fusionkit.tasks.values.task import Regression
from fusionkit.testing.fixtures import (
    N_CLASSES,
    N_NEW,
    N_TRAIN,
    expect,
    expect_close,
    fit,
    for_tasks,
    inputs,
    labels_of,
    output,
    samples,
    samples_of,
    skip_unless,
    units,
)

# Guessing gets a third of the rows right. Both limits are beyond its luck.
_LEAST_ACCURACY = 0.55
_MOST_ACCURACY_ON_NOISE = 0.6
# Guessing puts half of the pairs in order.
_LEAST_IN_ORDER = 0.7
# Guessing the mean errs by one deviation of the target.
_MOST_ERROR, _LEAST_ERROR_ON_NOISE = 0.8, 0.7


@for_tasks()
def ignores_row_order(component: Any, task: str) -> None:
    X, y, new = given = inputs(component, task)
    wanted = output(fit(component, given), given)
    train, test = (np.random.default_rng(0).permutation(units(rows)).ravel() for rows in (X, new))
    given = X[train], y[train], new[test]
    expect_close(output(fit(component, given), given), wanted[test], "shuffling matters", 1e-4)


@for_tasks()
def ignores_the_batch(component: Any, task: str) -> None:
    skip_unless(not getattr(component, "batch_only", False), "it is batch_only")
    X, y, new = given = inputs(component, task)
    whole = output(fit(component, given), given)
    alone = [output(component, (X, y, new[rows])) for rows in units(new)[:4]]
    expect_close(alone, whole[units(new)[:4]], "a row's result depends on its batch")


@for_tasks(Classification.name)
def beats_chance(component: Any, task: str) -> None:
    given, truth = inputs(component, task), samples()[1][N_TRAIN:]
    scores = output(fit(component, given), given)
    expect(scores.shape == (N_NEW, N_CLASSES), f"the scores have shape {scores.shape}")
    expect(np.isfinite(scores).all(), "a score is not finite")
    expect(np.mean(scores.argmax(axis=1) == truth) > _LEAST_ACCURACY, "it does badly on easy data")


@for_tasks()
def needs_only_what_it_declares(component: Any, task: str) -> None:
    X, y, new = inputs(component, task)
    if not component.needs_features:
        X, new = X.replace(features={}), new.replace(features={})
    # In the other tasks, only the labels tell the component which task it is in.
    may_lack_labels = task in (Classification.name, Retrieval.name)
    given = X, None if may_lack_labels and not component.needs_labels else y, new
    expect(np.isfinite(output(fit(component, given), given)).all(), "a score is not finite")


@for_tasks(Classification.name)
def copes_with_an_absent_class(component: Any, task: str) -> None:
    X, y, new = inputs(component, task)
    given = X[y < 2], Classification().read(X, y)[y < 2], new
    scores = output(fit(component, given), given)
    expect(
        scores.shape[-1] == N_CLASSES and np.isfinite(scores).all(),
        "a class needs no labelled rows",
    )


@for_tasks(Classification.name)
def works_in_the_estimator(strategy: Any, task: str) -> None:
    for n_classes in (2, 3):
        X, y = samples(n_classes)
        model = ScoreFusion(strategy).fit(X[:N_TRAIN], y[:N_TRAIN], unlabeled=X[N_TRAIN:])
        proba = model.unlabeled_proba_
        expect(proba.shape == (N_NEW, n_classes), f"unlabelled rows got shape {proba.shape}")
        expect(proba.min() >= 0, "gives_probabilities is set, yet a score is negative")
        expect_close(proba.sum(axis=1), np.ones(N_NEW), "probabilities don't sum to 1")


@for_tasks()
def weights_are_shares(weighter: Any, task: str) -> None:
    given = inputs(weighter, task)
    weights = fit(weighter, given).full_weights(given[2])
    expect(weights.min() >= 0, "a weight is negative")
    expect_close(
        weights.sum(axis=1), np.ones(given[2].scores[:, 0].shape), "the weights don't sum to 1"
    )


@for_tasks()
def keeps_shape_gaps_and_bounds(normalizer: Any, task: str) -> None:
    X, y, new = inputs(normalizer, task)
    X, scores = X.replace(scores=1000 * X.scores - 300), 1200 * new.scores - 400
    X.scores[0, 1] = scores[0, 1] = np.nan
    found = normalizer.fit(X, y).transform(scores)
    expect(np.array_equal(np.isnan(found), np.isnan(scores)), "the shape or the gaps changed")
    is_inside = np.nanmin(found) >= 0 and np.nanmax(found) <= 1
    expect(is_inside or not normalizer.bounded, "bounded is set, yet a score is outside [0, 1]")


@for_tasks(Classification.name)
def keeps_higher_better(normalizer: Any, task: str) -> None:
    given, truth = inputs(normalizer, task), np.eye(N_CLASSES, dtype=bool)[samples()[1][N_TRAIN:]]
    for view in output(fit(normalizer, given), given).transpose(1, 0, 2):
        expect(view[truth].mean() > view[~truth].mean(), "the true classes now score lower")


@for_tasks(Classification.name, Multilabel.name)
def scores_are_probabilities(learner: Any, task: str) -> None:
    X, y, new = inputs(learner, task)
    for scores in (learner.fit_held_out(X, labels_of(task, X, y)), learner.predict(new)):
        expect(scores.min() >= 0 and scores.max() <= 1, "a score is outside [0, 1]")


@for_tasks(Classification.name)
def held_out_scores_do_not_leak(learner: Any, task: str) -> None:
    X, y, groups = _noise()
    scores = learner.fit_held_out(X, Classification().read(X, y, groups=groups))
    expect(
        np.mean(scores.argmax(axis=1) == y) < _MOST_ACCURACY_ON_NOISE,
        "held-out scores know their own labels",
    )


@for_tasks(Regression.name)
def held_out_values_do_not_leak(learner: Any, task: str) -> None:
    X, y, groups = _noise()
    values = learner.fit_held_out(X, labels_of(task, X, y, groups=groups))
    error = np.sqrt(np.square(values[:, 0] - y).mean())
    expect(error > _LEAST_ERROR_ON_NOISE * y.std(), "held-out values know their own targets")


def _noise() -> tuple[Views, np.ndarray, np.ndarray]:
    """Each group is three near copies with one random label, which only a leak could reveal."""
    random, groups = np.random.default_rng(0), np.repeat(np.arange(60), 3)
    rows = random.random((60, 30))[groups] + 1e-3 * random.random((180, 30))
    return Views(features={"noise": rows}), random.integers(N_CLASSES, size=60)[groups], groups


@for_tasks(Regression.name)
def beats_the_mean(component: Any, task: str) -> None:
    given, truth = inputs(component, task), samples_of(task)[1][N_TRAIN:]
    values = output(fit(component, given), given)
    expect(values.shape == (N_NEW, 1), f"the values have shape {values.shape}")
    error = np.sqrt(np.square(values[:, 0] - truth).mean())
    expect(error < _MOST_ERROR * truth.std(), "it does badly on easy data")


@for_tasks(Regression.name)
def ignores_the_units(component: Any, task: str) -> None:
    X, y, new = inputs(component, task)

    def result(unit: float) -> np.ndarray:
        train, test = (
            v if v.scores is None else v.replace(scores=v.scores * unit) for v in (X, new)
        )
        given = train, labels_of(task, train, y * unit), test
        return output(fit(component, given), given) / unit

    expect_close(result(2.0**-20), result(1.0), "other units give another result", 1e-4)


@for_tasks(Regression.name)
def works_in_the_regressor(strategy: Any, task: str) -> None:
    X, y = samples_of(task)
    X, y = X.replace(scores=X.scores * [1, 2]), y[:, None] * [1, 2]
    model = RegressionFusion(strategy).fit(X[:N_TRAIN], y[:N_TRAIN], unlabeled=X[N_TRAIN:])
    values = model.unlabeled_scores_
    expect(values.shape == (N_NEW, 2), f"two outputs got shape {values.shape}")
    expect(np.isfinite(values).all(), "a value is not finite")


@for_tasks(Retrieval.name)
def puts_relevant_documents_first(component: Any, task: str) -> None:
    given, grades = inputs(component, task), samples_of(task)[1][N_TRAIN:]
    scores = output(fit(component, given), given)
    expect(scores.shape == (N_NEW, 1), f"the scores have shape {scores.shape}")
    in_order = [
        np.mean(scores[rows[grades[rows] > 0]] > scores[rows[grades[rows] == 0], 0])
        for rows in units(given[2])
    ]
    expect(np.mean(in_order) > _LEAST_IN_ORDER, "it does badly on easy data")


@for_tasks(Retrieval.name)
def works_in_rank_fusion(strategy: Any, task: str) -> None:
    X, grades = samples_of(task)

    def by_query(values: np.ndarray) -> dict[int, dict[int, float]]:
        return {q: dict(zip(rows.tolist(), values[rows])) for q, rows in enumerate(units(X))}

    runs = {name: by_query(X.scores[:, view, 0]) for view, name in enumerate(X.names)}
    del runs[X.names[-1]][0]  # A run may lack a query.
    fused = RankFusion(strategy).fit(runs, by_query(grades)).fuse(runs)
    expect(sum(map(len, fused.values())) == len(X), "a retrieved document got no score")


_SHARED = [ignores_row_order, ignores_the_batch, copes_with_an_absent_class]
_FUSING = [
    *_SHARED,
    beats_chance,
    beats_the_mean,
    ignores_the_units,
    puts_relevant_documents_first,
    needs_only_what_it_declares,
]
STRATEGY_CHECKS = [*_FUSING, works_in_the_estimator, works_in_the_regressor, works_in_rank_fusion]
WEIGHTER_CHECKS = [*_FUSING, weights_are_shares]
NORMALIZER_CHECKS = [*_SHARED, keeps_shape_gaps_and_bounds, keeps_higher_better]
LEARNER_CHECKS = [
    *_SHARED,
    beats_chance,
    beats_the_mean,
    scores_are_probabilities,
    held_out_scores_do_not_leak,
    held_out_values_do_not_leak,
]
