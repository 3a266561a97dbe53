"""Checks of the kinds that map rows to scores: strategies, weighters, normalizers and learners."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusionkit.estimators.score_fusion import ScoreFusion
from fusionkit.tasks.classification import Classification
from fusionkit.testing.fixtures import (
    N_CLASSES,
    N_NEW,
    N_TRAIN,
    expect,
    expect_close,
    fit,
    inputs,
    output,
    samples,
    skip_unless,
)

# Guessing gets a third of the rows right. Both limits are beyond its luck.
_LEAST_ACCURACY = 0.55
_MOST_ACCURACY_ON_NOISE = 0.6


def ignores_row_order(component: Any) -> None:
    X, y, new = given = inputs(component)
    wanted = output(fit(component, given), given)
    train, test = (np.random.default_rng(0).permutation(len(rows)) for rows in (X, new))
    given = X[train], y[train], new[test]
    expect_close(output(fit(component, given), given), wanted[test], "shuffling matters", 1e-4)


def ignores_the_batch(component: Any) -> None:
    skip_unless(not getattr(component, "batch_only", False), "it is batch_only")
    X, y, new = given = inputs(component)
    whole = output(fit(component, given), given)
    alone = [output(component, (X, y, new[[row]]))[0] for row in range(4)]
    expect_close(alone, whole[:4], "a row's result depends on its batch")


def beats_chance(component: Any) -> None:
    given, truth = inputs(component), samples()[1][N_TRAIN:]
    scores = output(fit(component, given), given)
    expect(scores.shape == (N_NEW, N_CLASSES), f"the scores have shape {scores.shape}")
    expect(np.isfinite(scores).all(), "a score is not finite")
    expect(np.mean(scores.argmax(axis=1) == truth) > _LEAST_ACCURACY, "it does badly on easy data")


def needs_only_what_it_declares(component: Any) -> None:
    X, y, new = inputs(component)
    if not component.needs_features:
        X, new = X.replace(features={}), new.replace(features={})
    given = X, y if component.needs_labels else None, new
    expect(np.isfinite(output(fit(component, given), given)).all(), "a score is not finite")


def copes_with_an_absent_class(component: Any) -> None:
    X, y, new = inputs(component)
    given = X[y < 2], Classification().read(X, y)[y < 2], new
    scores = output(fit(component, given), given)
    expect(
        scores.shape[-1] == N_CLASSES and np.isfinite(scores).all(),
        "a class needs no labelled rows",
    )


def works_in_the_estimator(strategy: Any) -> None:
    for n_classes in (2, 3):
        X, y = samples(n_classes)
        model = ScoreFusion(strategy).fit(X[:N_TRAIN], y[:N_TRAIN], unlabeled=X[N_TRAIN:])
        proba = model.unlabeled_proba_
        expect(proba.shape == (N_NEW, n_classes), f"unlabelled rows got shape {proba.shape}")
        expect(proba.min() >= 0, "gives_probabilities is set, yet a score is negative")
        expect_close(proba.sum(axis=1), np.ones(N_NEW), "probabilities don't sum to 1")


def weights_are_shares(weighter: Any) -> None:
    given = inputs(weighter)
    weights = fit(weighter, given).full_weights(given[2])
    expect(weights.min() >= 0, "a weight is negative")
    expect_close(weights.sum(axis=1), np.ones((N_NEW, N_CLASSES)), "the weights don't sum to 1")


def keeps_shape_gaps_and_bounds(normalizer: Any) -> None:
    X, y, new = inputs(normalizer)
    X, scores = X.replace(scores=1000 * X.scores - 300), 1200 * new.scores - 400
    X.scores[0, 1] = scores[0, 1] = np.nan
    found = normalizer.fit(X, y).transform(scores)
    expect(np.array_equal(np.isnan(found), np.isnan(scores)), "the shape or the gaps changed")
    is_inside = np.nanmin(found) >= 0 and np.nanmax(found) <= 1
    expect(is_inside or not normalizer.bounded, "bounded is set, yet a score is outside [0, 1]")


def keeps_higher_better(normalizer: Any) -> None:
    given, truth = inputs(normalizer), np.eye(N_CLASSES, dtype=bool)[samples()[1][N_TRAIN:]]
    for view in output(fit(normalizer, given), given).transpose(1, 0, 2):
        expect(view[truth].mean() > view[~truth].mean(), "the true classes now score lower")


def scores_are_probabilities(learner: Any) -> None:
    X, y, new = inputs(learner)
    for scores in (learner.fit_held_out(X, Classification().read(X, y)), learner.predict(new)):
        expect(scores.min() >= 0 and scores.max() <= 1, "a score is outside [0, 1]")


def held_out_scores_do_not_leak(learner: Any) -> None:
    """Each group is three near copies with one random label, which only a leak could reveal."""
    random = np.random.default_rng(0)
    groups, X = np.repeat(np.arange(60), 3), inputs(learner)[0]
    rows = random.random((60, 30))[groups] + 1e-3 * random.random((180, 30))
    X, y = type(X)(features={"noise": rows}), random.integers(N_CLASSES, size=60)[groups]
    scores = learner.fit_held_out(X, Classification().read(X, y, groups=groups))
    expect(
        np.mean(scores.argmax(axis=1) == y) < _MOST_ACCURACY_ON_NOISE,
        "held-out scores know their own labels",
    )


_SHARED = [ignores_row_order, ignores_the_batch, copes_with_an_absent_class]
_FUSING = [*_SHARED, beats_chance, needs_only_what_it_declares]
STRATEGY_CHECKS = [*_FUSING, works_in_the_estimator]
WEIGHTER_CHECKS = [*_FUSING, weights_are_shares]
NORMALIZER_CHECKS = [*_SHARED, keeps_shape_gaps_and_bounds, keeps_higher_better]
LEARNER_CHECKS = [*_SHARED, beats_chance, scores_are_probabilities, held_out_scores_do_not_leak]
