"""Checks of a metric's direction, weights, shortcuts and decision against its own value."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from fusionkit.interfaces.metric import Metric
from fusionkit.optimize.decision import decide, measure
from fusionkit.testing.fixtures import (
    expect,
    expect_close,
    for_tasks,
    predicted,
    samples_of,
    skip_unless,
    units,
)

_N_BLOCKS = 7  # Prime, so that every block has rows of every class.
_NOISE = 0.03  # What a rule may lose on the rows that set it, by not following their noise.


@for_tasks()
def prefers_better_predictions(metric: Any, task: str) -> None:
    y, probabilities = predicted(task)
    # The rows' classes take turns, so each row's neighbour has the wrong answer.
    good, bad = (measure(metric, y, p) for p in (probabilities, np.roll(probabilities, 1, axis=0)))
    expect(metric.sign * good > metric.sign * bad, "greater_is_better is the wrong way round")


@for_tasks()
def weights_count_as_rows(metric: Any, task: str) -> None:
    y, predictions = predicted(task)
    members = units(samples_of(task)[0])
    counts = np.random.default_rng(0).integers(0, 4, len(members))
    weighted = measure(metric, attrs.evolve(y, weight=counts[y.units].astype(float)), predictions)
    rows = members.repeat(counts, axis=0).ravel()
    repeated = y[rows]
    if y.groups is not None:  # Each copy of a query is a query of its own.
        repeated = attrs.evolve(repeated, groups=np.arange(len(rows)) // members.shape[1])
    expect_close(
        weighted, measure(metric, repeated, predictions[rows]), "weights differ from repeats"
    )


@for_tasks()
def replicates_leave_out_each_block(metric: Any, task: str) -> None:
    y, predictions = predicted(task)
    if metric.reads == "decisions":
        predictions = decide(predictions, y.task)
    given = y, predictions, y.units % _N_BLOCKS, _N_BLOCKS
    expect_close(metric.replicates(*given), Metric.replicates(metric, *given), "replicates differ")


@for_tasks()
def scores_count_by_their_order(metric: Any, task: str) -> None:
    skip_unless(metric.reads == "scores", "it does not read scores")
    y, scores = predicted(task)
    expect_close(metric.value(y, 9 * scores**3 - 4), metric.value(y, scores), "the scale matters")


@for_tasks()
def decision_does_no_harm(metric: Any, task: str) -> None:
    skip_unless(metric.sets_decision and metric.reads == "decisions", "it tunes no decision")
    y, probabilities = predicted(task)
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
