"""Checks of the kinds that map rows to scores: strategies, weighters, normalizers and learners."""

from __future__ import annotations

from typing import Any

import attrs
import cloudpickle
import numpy as np

from fusionkit.testing.fixtures import (
    TaskFixtures,
    expect,
    expect_close,
    for_each_task,
    output,
    skip_unless,
)

_PERIODS = 120
"""A weighter may remember this many periods, and no more."""


@for_each_task
def ignores_row_order(component: Any, fixtures: TaskFixtures) -> None:
    X, y, new = given = fixtures.inputs(component)
    wanted = fixtures.result(component, given)
    train, test = (
        np.random.default_rng(0).permutation(fixtures.groups(rows)).ravel() for rows in (X, new)
    )
    given = X[train], y[train], new[test]
    expect_close(fixtures.result(component, given), wanted[test], "shuffling matters", 1e-4)


@for_each_task
def ignores_the_batch(component: Any, fixtures: TaskFixtures) -> None:
    skip_unless(not getattr(component, "batch_only", False), "it is batch_only")
    X, y, new = given = fixtures.inputs(component)
    whole = fixtures.result(component, given)
    alone = [output(component, (X, y, new[rows])) for rows in fixtures.groups(new)[:4]]
    expect_close(alone, whole[fixtures.groups(new)[:4]], "a row's result depends on its batch")


@for_each_task
def needs_only_what_it_declares(component: Any, fixtures: TaskFixtures) -> None:
    X, y, new = fixtures.inputs(component)
    if not component.needs_features:
        X, new = X.replace(features={}), new.replace(features={})
    given = X, y if component.needs_labels else None, new
    expect(np.isfinite(fixtures.result(component, given)).all(), "a score is not finite")


@for_each_task
def weights_are_shares(weighter: Any, fixtures: TaskFixtures) -> None:
    given = fixtures.inputs(weighter)
    weights = fixtures.fit(weighter, given).full_weights(given[2])
    expect(weights.min() >= 0, "a weight is negative")
    expect_close(
        weights.sum(axis=1), np.ones(given[2].scores[:, 0].shape), "the weights don't sum to 1"
    )


@for_each_task
def gaps_get_no_weight(weighter: Any, fixtures: TaskFixtures) -> None:
    skip_unless(weighter.handles_missing, "it does not set handles_missing")
    X, y, new = fixtures.inputs(weighter)
    is_whole = ~np.isnan(new.scores).any(axis=(1, 2))
    new.scores[is_whole, 0] = np.nan
    fitted = fixtures.fit(weighter, (X, y))
    expect(np.isfinite(fitted.prior(new)).all(), "a gap makes the prior NaN")
    expect(not fitted.full_weights(new)[np.isnan(new.scores)].any(), "a missing view has weight")


@for_each_task
def updates_without_growing(weighter: Any, fixtures: TaskFixtures) -> None:
    skip_unless(hasattr(weighter, "partial_fit"), "it has no partial_fit")
    X, y, new = fixtures.inputs(weighter)
    y = fixtures.labels(X, y)
    fitted, sizes = fixtures.fit(weighter, (X, y.at_times(np.zeros(len(y))))), []
    before, y = fitted.prior(new), attrs.evolve(y, task=fitted.task_)
    for period in range(1, 2 * _PERIODS + 1):
        rows = np.arange(period % 4, len(y), 4)
        issued = fitted.partial_fit(X[rows], y[rows].at_times(np.full(len(rows), period)))
        sizes += [] if period % _PERIODS else [len(cloudpickle.dumps(fitted))]
    is_right = not isinstance(issued, np.ndarray) or issued.shape == y[rows].truth.shape
    expect(is_right, "partial_fit returns an array that is not (rows, columns)")
    expect(np.isfinite(after := fitted.prior(new)).all(), "a score is not finite after updates")
    expect(not np.array_equal(before, after), "partial_fit changes nothing")
    expect(sizes[1] < 1.1 * sizes[0], "its state grows with the history")


@for_each_task
def keeps_shape_gaps_and_bounds(normalizer: Any, fixtures: TaskFixtures) -> None:
    X, y, new = fixtures.inputs(normalizer)
    X, scores = X.replace(scores=1000 * X.scores - 300), 1200 * new.scores - 400
    X.scores[0, 1] = scores[0, 1] = np.nan
    found = fixtures.fit(normalizer, (X, y)).transform(scores)
    expect(np.array_equal(np.isnan(found), np.isnan(scores)), "the shape or the gaps changed")
    is_inside = np.nanmin(found) >= 0 and np.nanmax(found) <= 1
    expect(is_inside or not normalizer.bounded, "bounded is set, yet a score is outside [0, 1]")


LEARNER_CHECKS = [ignores_row_order, ignores_the_batch]
NORMALIZER_CHECKS = [*LEARNER_CHECKS, keeps_shape_gaps_and_bounds]
STRATEGY_CHECKS = [*LEARNER_CHECKS, needs_only_what_it_declares]
WEIGHTER_CHECKS = [
    *STRATEGY_CHECKS,
    weights_are_shares,
    gaps_get_no_weight,
    updates_without_growing,
]
