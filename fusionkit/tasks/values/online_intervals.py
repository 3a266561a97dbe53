"""Prediction intervals that follow the recent errors of each series and horizon."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from fusionkit.data.labels import Labels
from fusionkit.data.streams import DiscountedSums, History, RecentSize, Strata, periods
from fusionkit.data.views import Views
from fusionkit.model.conformal import conformal_quantile
from fusionkit.model.stages import Stage
from fusionkit.optimize.robust import median_of_views
from fusionkit.runtime.arrays import Array, namespace
from fusionkit.runtime.state import Record

_HALF_LIFE = 30.0
"""Of the errors' size, in periods. With one row in each, it is known within a tenth."""
_MISSES = 5
"""A quantile needs enough rows for about this many to lie beyond it."""
_EDGES = np.geomspace(0.01, 100, 400)
"""The upper ends of the histogram's bins, in units. They are 2% apart."""
_STEP, _STEP_ROWS = 0.02, 200
"""The step of the log width grows with the root of a period's rows, which share much of their luck
beyond this many."""


@attrs.frozen(eq=False, slots=False)
class Width(Record):
    """One output's half-width: a row's unit, times a recent quantile of the errors in that unit.

    A gain moves the width by the share missed, so that coverage holds in the long run however the
    errors drift (Gibbs and Candès, 2021; Angelopoulos, Candès and Tibshirani, 2023).
    """

    saved_as = "online-width"

    errors: list[RecentSize]
    spreads: list[RecentSize]
    """Both by all the layers, and then overall, for a new category."""
    histogram: DiscountedSums
    quantile: float = 0.0
    gain: float = 1.0
    most: float = 50.0
    """No spread or error counts as more than this many times its usual size."""
    fixed_share: float = 0.2
    """Of the unit, which doesn't follow the spread, since views may agree by chance."""

    @classmethod
    def unknown(cls, n_layers: int, coverage: float) -> Width:
        sizes = [RecentSize.unknown(count, _HALF_LIFE) for count in (n_layers, 1)]
        return cls(sizes, sizes, DiscountedSums.zeros(1, len(_EDGES), _MISSES / (1 - coverage))[0])

    def __call__(self, groups: list[Array], spread: Array) -> Array:
        return self.gain * self.quantile * self.unit(groups, spread)

    def unit(self, groups: list[Array], spread: Array) -> Array:
        """The recent error, times the root of the views' spread over its usual value.

        In a new category the spread is the only sign of the scale, so it counts in full.
        """
        xp, error = namespace(spread), self.errors[0](groups)
        usual = xp.where(error > 0, self.spreads[0](groups), self.spreads[1](groups[-1:]))
        ratio = xp.where(usual > 0, spread / xp.where(usual > 0, usual, 1.0), 1.0)
        ratio = self.fixed_share + (1 - self.fixed_share) * xp.minimum(ratio, self.most)
        return xp.where(error > 0, error * xp.sqrt(ratio), self.errors[1](groups[-1:]) * ratio)

    def plus(
        self,
        issued: History,
        groups: list[np.ndarray],
        spread: np.ndarray,
        error: np.ndarray,
        y: Labels,
        coverage: float,
    ) -> Width:
        """After one period's absolute errors. ``issued`` has the widths that they were given."""
        unit, multiple = np.empty((2, len(y)))
        for state, rows in issued.in_force(y):
            unit[rows] = state.unit([one[rows] for one in groups], spread[rows])
            multiple[rows] = state.gain * state.quantile
        judged, gain = y.weight * (unit * multiple > 0), self.gain
        if judged.any():
            missed = np.average(error > unit * multiple, weights=judged)
            gain *= math.exp(_STEP * math.sqrt(min(len(y), _STEP_ROWS)) * (missed - 1 + coverage))

        learned = attrs.evolve(
            self,
            errors=self._grown(self.errors, groups, error, y.weight),
            spreads=self._grown(self.spreads, groups, spread, y.weight),
        )
        if not unit.all():  # The first rows had no unit when they were issued.
            unit = np.where(unit > 0, unit, learned.unit(groups, spread))
        bins = _EDGES[:-1].searchsorted(error / np.where(unit > 0, unit, 1))
        counts = np.bincount(bins, y.weight, len(_EDGES))
        histogram = self.histogram.plus(np.ones(1, int), counts[None])
        reached = histogram.table[1].cumsum()
        # The new row counts as one more, as in split conformal prediction.
        needed = min(coverage * (reached[-1] + y.weight.mean()), reached[-1])
        quantile = float(_EDGES[reached.searchsorted(needed)])
        # A run of exact forecasts must not wind the gain down without end.
        gain = min(max(gain, 1 / 3), 3.0)
        return attrs.evolve(learned, histogram=histogram, quantile=quantile, gain=gain)

    def _grown(
        self, sizes: list[RecentSize], groups: list[np.ndarray], new: np.ndarray, weight: np.ndarray
    ) -> list[RecentSize]:
        own, overall = sizes
        usual = np.maximum(own(groups), overall(groups[-1:]))
        new = np.where(usual > 0, np.minimum(new, self.most * usual), new)
        return [own.plus(groups, new, weight), overall.plus(groups[-1:], new, weight)]


@attrs.frozen(eq=False, slots=False)
class OnlineIntervals(Stage):
    """Intervals from the errors of the forecasts as they were issued."""

    saved_as = "online-intervals"
    output = "intervals"

    coverage: float
    strata: Strata
    widths: list[History]
    """For each output."""
    rows_to_wait: int = 0
    """Until it has seen this many more, it leaves the intervals to an earlier stage."""
    is_nonnegative: bool = True

    @classmethod
    def fit(cls, X: Views, issued: np.ndarray, y: Labels, coverage: float) -> OnlineIntervals:
        """Replay the errors of the forecasts that were ``issued`` for these rows."""
        conformal_quantile(np.zeros(len(y)), y.weight, coverage)  # Refuses too few rows.
        blank = attrs.evolve(cls.waiting(X, y, coverage), rows_to_wait=0)
        return blank.updated({"views": X, "scores": issued}, y)

    @classmethod
    def waiting(cls, X: Views, y: Labels, coverage: float) -> OnlineIntervals:
        """For rows like these. It takes over once updates have brought enough errors."""
        strata = Strata.of(X, y)
        widths = [History.starting(Width.unknown(len(strata), coverage))] * y.n_classes
        rows_to_wait = math.ceil(_MISSES / (1 - coverage))
        return cls(coverage, strata, widths, rows_to_wait, bool(y.truth.min() >= 0))

    @property
    def inputs(self) -> tuple[str, ...]:
        return ("intervals",) if self.rows_to_wait else ("views", "scores")

    def __call__(self, *inputs: Any) -> Array:
        """(rows, outputs, 2): the lower and the upper end."""
        if self.rows_to_wait:
            return inputs[0]
        X, scores = inputs
        xp, groups, spread = namespace(scores), self.strata.read(X), _spread(X.scores)
        reach = [width.states[-1](groups, spread[:, k]) for k, width in enumerate(self.widths)]
        lower, upper = scores - xp.stack(reach, axis=1), scores + xp.stack(reach, axis=1)
        if self.is_nonnegative:
            may_be_negative = xp.any(X.scores < 0, axis=1) | (scores < 0)
            lower = xp.where(may_be_negative, lower, xp.maximum(lower, 0.0))
        return xp.stack([lower, upper], axis=2)

    def updated(self, values: Mapping[str, Any], y: Labels) -> OnlineIntervals:
        X, y = values["views"], y.without_class_weight()
        strata = self.strata.including(X)
        groups, spread, errors = strata.read(X), _spread(X.scores), abs(values["scores"] - y.truth)
        widths = [width.awaiting(y) for width in self.widths]
        for rows in periods(y):
            its_groups, outcomes = [one[rows] for one in groups], y[rows]
            for k, width in enumerate(widths):
                state = width.states[-1].plus(
                    width, its_groups, spread[rows, k], errors[rows, k], outcomes, self.coverage
                )
                widths[k] = width.then(state, outcomes)
        is_nonnegative = self.is_nonnegative and bool(y.truth.min() >= 0)
        rows_to_wait = max(self.rows_to_wait - len(y), 0)
        return OnlineIntervals(self.coverage, strata, widths, rows_to_wait, is_nonnegative)


def _spread(scores: Array) -> Array:
    """(rows, outputs): the views' median distance from their median."""
    return median_of_views(abs(scores - median_of_views(scores)))[:, 0, :]
