"""Checks of a metric's direction, weights, shortcuts and decision against its own value."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from fusionkit.interfaces.metric import Metric
from fusionkit.tasks.decision import decide
from fusionkit.testing.fixtures import as_read, expect, expect_close, predicted, skip_unless

_N_BLOCKS = 7  # Prime, so that every block has rows of every class.
_NOISE = 0.03  # What a rule may lose on the rows that set it, by not following their noise.


def prefers_better_predictions(metric: Any) -> None:
    y, probabilities = predicted(metric)
    good, bad = (metric.value(y, as_read(metric, y, p)) for p in (probabilities, 1 - probabilities))
    expect(metric.sign * good > metric.sign * bad, "greater_is_better is the wrong way round")


def weights_count_as_rows(metric: Any) -> None:
    y, probabilities = predicted(metric)
    predictions = as_read(metric, y, probabilities)
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    rows = np.arange(len(y)).repeat(counts)
    weighted = metric.value(attrs.evolve(y, weight=counts.astype(float)), predictions)
    expect_close(weighted, metric.value(y[rows], predictions[rows]), "weights differ from repeats")


def replicates_leave_out_each_block(metric: Any) -> None:
    y, probabilities = predicted(metric)
    given = y, as_read(metric, y, probabilities), np.arange(len(y)) % _N_BLOCKS, _N_BLOCKS
    expect_close(metric.replicates(*given), Metric.replicates(metric, *given), "replicates differ")


def scores_count_by_their_order(metric: Any) -> None:
    skip_unless(metric.reads == "scores", "it does not read scores")
    y, scores = predicted(metric)
    expect_close(metric.value(y, 9 * scores**3 - 4), metric.value(y, scores), "the scale matters")


def decision_does_no_harm(metric: Any) -> None:
    skip_unless(metric.sets_decision and metric.reads == "decisions", "it tunes no decision")
    y, probabilities = predicted(metric)
    own, plain = (
        metric.value(y, decide(probabilities, y.task, decision))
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
