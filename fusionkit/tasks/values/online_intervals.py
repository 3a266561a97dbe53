"""Prediction intervals that follow the recent errors of each series and horizon."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
from scipy.special import softmax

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
_FLOORS = np.geomspace(0.002, 1, 16)
"""The candidates for the share of an error that remains at a level of zero."""
_FLOOR_HALF_LIFE = 300.0
"""In periods. It has to outlast a trough to know about peaks."""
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
    level: RecentSize
    histogram: DiscountedSums
    losses: DiscountedSums
    """Of each candidate for the floor: its negative Laplace log-likelihood."""
    floor: float = 1.0
    """The share of the error that doesn't grow with the level: the candidates' posterior mean."""
    quantile: float = 0.0
    gain: float = 1.0
    most: float = 50.0
    """No spread or error counts as more than this many times its usual size."""
    fixed_share: float = 0.2
    """Of the unit, which doesn't follow the spread, since views may agree by chance."""

    @classmethod
    def unknown(cls, n_layers: int, coverage: float) -> Width:
        sizes = [RecentSize.unknown(count, _HALF_LIFE) for count in (n_layers, 1)]
        (histogram,) = DiscountedSums.zeros(1, len(_EDGES), _MISSES / (1 - coverage))
        (losses,) = DiscountedSums.zeros(1, len(_FLOORS), _FLOOR_HALF_LIFE)
        return cls(sizes, sizes, sizes[0], histogram, losses)

    def __call__(self, groups: list[Array], level: Array, spread: Array) -> Array:
        return self.gain * self.quantile * self.unit(groups, level, spread, self.floor)

    def unit(self, groups: list[Array], level: Array, spread: Array, floor: Any) -> Array:
        """The recent error at the row's level, times the root of the views' spread over what is
        usual at that level.

        In a new category the spread is the only sign of the scale, so it counts in full.
        """
        xp, error, overall = namespace(spread), self.errors[0](groups), groups[-1:]
        scale = floor + (1 - floor) * xp.minimum(self.level.ratio(groups, level), self.most)
        own = error * scale * xp.sqrt(self._tempered(self.spreads[0].ratio(groups, spread) / scale))
        new = self.errors[1](overall) * self._tempered(self.spreads[1].ratio(overall, spread))
        return xp.where(error > 0, own, new)

    def _tempered(self, ratio: Array) -> Array:
        xp = namespace(ratio)
        return self.fixed_share + (1 - self.fixed_share) * xp.minimum(ratio, self.most)

    def plus(
        self,
        issued: History,
        groups: list[np.ndarray],
        level: np.ndarray,
        spread: np.ndarray,
        error: np.ndarray,
        y: Labels,
        coverage: float,
    ) -> Width:
        """After one period's absolute errors. ``issued`` has the widths that they were given."""
        units, multiple = np.empty((1 + len(_FLOORS), len(y))), np.empty(len(y))
        for state, rows in issued.in_force(y):
            its_groups, floors = [one[rows] for one in groups], np.append(state.floor, _FLOORS)
            units[:, rows] = state.unit(its_groups, level[rows], spread[rows], floors[:, None])
            multiple[rows] = state.gain * state.quantile
        unit, n_before, everyone = units[0], issued.rows_before(y), np.ones(1, int)
        judged, gain = y.weight * (unit * multiple > 0), self.gain
        if judged.any():
            missed = np.average(error > unit * multiple, weights=judged)
            roots = np.sqrt(np.minimum([n_before, n_before + len(y)], _STEP_ROWS))
            gain *= math.exp(_STEP * np.ptp(roots) * (missed - 1 + coverage))

        continues, candidates = n_before > 0, np.where(unit > 0, units[1:], 1.0)
        losses = (np.minimum(error / candidates, self.most) + np.log(candidates)) @ y.weight
        totals = self.losses.plus(everyone, losses[None] - losses.min(), continues=continues)
        learned = attrs.evolve(
            self,
            errors=self._grown(self.errors, groups, error, y.weight, continues),
            spreads=self._grown(self.spreads, groups, spread, y.weight, continues),
            level=self._grown([self.level], groups, level, y.weight, continues)[0],
            losses=totals,
            floor=float(softmax(-totals.table[1]) @ _FLOORS),
        )
        if not unit.all():  # The first rows had no unit when they were issued.
            unit = np.where(unit > 0, unit, learned.unit(groups, level, spread, self.floor))
        bins = _EDGES[:-1].searchsorted(error / np.where(unit > 0, unit, 1))
        counts = np.bincount(bins, y.weight, len(_EDGES))
        histogram = self.histogram.plus(everyone, counts[None], continues=continues)
        reached = histogram.table[1].cumsum()
        # The new row counts as one more, as in split conformal prediction.
        needed = min(coverage * (reached[-1] + y.weight.mean()), reached[-1])
        quantile = float(_EDGES[reached.searchsorted(needed)])
        # A run of exact forecasts must not wind the gain down without end.
        gain = min(max(gain, 1 / 3), 3.0)
        return attrs.evolve(learned, histogram=histogram, quantile=quantile, gain=gain)

    def _grown(
        self,
        sizes: list[RecentSize],
        groups: list[np.ndarray],
        new: np.ndarray,
        weight: np.ndarray,
        continues: bool,
    ) -> list[RecentSize]:
        pairs = list(zip(sizes, (groups, groups[-1:])))
        usual = np.max([size(its_groups) for size, its_groups in pairs], axis=0)
        new = np.where(usual > 0, np.minimum(new, self.most * usual), new)
        return [size.plus(its_groups, new, weight, continues) for size, its_groups in pairs]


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
        reach = [
            width.states[-1](groups, abs(scores[:, k]), spread[:, k])
            for k, width in enumerate(self.widths)
        ]
        lower, upper = scores - xp.stack(reach, axis=1), scores + xp.stack(reach, axis=1)
        if self.is_nonnegative:
            may_be_negative = xp.any(X.scores < 0, axis=1) | (scores < 0)
            lower = xp.where(may_be_negative, lower, xp.maximum(lower, 0.0))
        return xp.stack([lower, upper], axis=2)

    def updated(self, values: Mapping[str, Any], y: Labels) -> OnlineIntervals:
        X, y = values["views"], y.without_class_weight()
        strata = self.strata.including(X)
        groups, spread, errors = strata.read(X), _spread(X.scores), abs(values["scores"] - y.truth)
        widths, level = [width.awaiting(y) for width in self.widths], abs(values["scores"])
        for rows in periods(y):
            its_groups, outcomes = [one[rows] for one in groups], y[rows]
            for k, width in enumerate(widths):
                sizes = level[rows, k], spread[rows, k], errors[rows, k]
                state = width.states[-1].plus(width, its_groups, *sizes, outcomes, self.coverage)
                widths[k] = width.then(state, outcomes)
        is_nonnegative = self.is_nonnegative and bool(y.truth.min() >= 0)
        rows_to_wait = max(self.rows_to_wait - len(y), 0)
        return OnlineIntervals(self.coverage, strata, widths, rows_to_wait, is_nonnegative)


def _spread(scores: Array) -> Array:
    """(rows, outputs): the views' median distance from their median."""
    return median_of_views(abs(scores - median_of_views(scores)))[:, 0, :]
