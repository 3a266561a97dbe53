"""Checks of a metric's direction, weights, shortcuts and decision against its own value."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from fusionkit.interfaces.metric import Metric
from fusionkit.optimize.decision import decide, measure
from fusionkit.testing.fixtures import (
    TaskFixtures,
    expect,
    expect_close,
    for_each_task,
    skip_unless,
)

_N_BLOCKS = 7  # Prime, so that every block has rows of every class.
_NOISE = 0.03  # What a rule may lose on the rows that set it, by not following their noise.


@for_each_task
def prefers_better_predictions(metric: Any, fixtures: TaskFixtures) -> None:
    y, probabilities = fixtures.predicted()
    # The rows' classes take turns, so each row's neighbour has the wrong answer.
    good, bad = (measure(metric, y, p) for p in (probabilities, np.roll(probabilities, 1, axis=0)))
    expect(metric.sign * good > metric.sign * bad, "greater_is_better is the wrong way round")


@for_each_task
def weights_count_as_rows(metric: Any, fixtures: TaskFixtures) -> None:
    y, predictions = fixtures.predicted()
    members = fixtures.groups(fixtures.samples()[0])
    counts = np.random.default_rng(0).integers(0, 4, len(members))
    weighted = measure(metric, attrs.evolve(y, weight=counts[y.units].astype(float)), predictions)
    rows = members.repeat(counts, axis=0).ravel()
    repeated = y[rows]
    if y.groups is not None:  # Each copy of a query is a query of its own.
        repeated = attrs.evolve(repeated, groups=np.arange(len(rows)) // members.shape[1])
    expect_close(
        weighted, measure(metric, repeated, predictions[rows]), "weights differ from repeats"
    )


@for_each_task
def replicates_leave_out_each_block(metric: Any, fixtures: TaskFixtures) -> None:
    y, predictions = fixtures.predicted()
    if metric.reads == "decisions":
        predictions = decide(predictions, y.task)
    given = y, predictions, y.units % _N_BLOCKS, _N_BLOCKS
    expect_close(metric.replicates(*given), Metric.replicates(metric, *given), "replicates differ")


@for_each_task
def scores_count_by_their_order(metric: Any, fixtures: TaskFixtures) -> None:
    skip_unless(metric.reads == "scores", "it does not read scores")
    y, scores = fixtures.predicted()
    expect_close(metric.value(y, 9 * scores**3 - 4), metric.value(y, scores), "the scale matters")


@for_each_task
def decision_does_no_harm(metric: Any, fixtures: TaskFixtures) -> None:
    skip_unless(metric.sets_decision and metric.reads == "decisions", "it tunes no decision")
    y, probabilities = fixtures.predicted()
    own, plain = (
        measure(metric, y, probabilities, decision)
        for decision in (metric.decide(y, probabilities), None)
    )
    expect(metric.sign * (plain - own) <= _NOISE * abs(plain), "the likeliest class does better")


CHECKS = [
    prefers_better_predictions,
    weights_count_as_rows,
    replicates_leave_out_each_block,
    scores_count_by_their_order,
    decision_does_no_harm,
]
