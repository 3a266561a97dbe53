"""Quantiles around a fused point forecast."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

import attrs
import numpy as np

from fusionkit.data.labels import Labels
from fusionkit.data.streams import History, RecentSize, Strata, periods
from fusionkit.data.views import Views
from fusionkit.model.stages import Stage
from fusionkit.optimize.error_size import ErrorSize
from fusionkit.runtime.arrays import Array, namespace

_POSITIVE = np.sinh(np.linspace(1e-12, 10, 501))
_EDGES = np.append(-_POSITIVE[::-1], _POSITIVE)
"""Of the bins, in error sizes: 0.02 apart near zero, and 2% apart in the tails. Exact forecasts
have a bin of their own."""
_HALF_LIFE = 15.0
"""In periods."""
_TAIL_ROWS = 10
"""The histogram's half-life also lasts until this many rows are due beyond the outermost level."""
_MOST_TIMES = 50.0
"""An error counts towards the recent size as no more than this many times its unit."""


@attrs.frozen(eq=False, slots=False)
class ErrorQuantiles(Stage):
    """The point, plus the row's unit times each quantile of the errors in that unit.

    The unit is the row's error size. Once rows have times, it is scaled by how large the errors
    have lately been in the row's series and horizon, and old errors fade from the histogram.
    """

    saved_as = "error-quantiles"
    output = "scores"
    inputs = ("views", "scores")

    levels: Annotated[np.ndarray, "levels"]
    size: ErrorSize
    strata: Strata
    recent: History
    """Of a :class:`RecentSize`, which counts in error sizes."""
    edges: Annotated[np.ndarray, "edges"] = _EDGES
    counts: Annotated[np.ndarray, "bins"] = attrs.Factory(lambda: np.zeros(len(_EDGES) - 1))
    fixed_share: float = 0.1
    """Of the unit, which stays when a series has been forecast exactly for a while."""

    @classmethod
    def fit(cls, X: Views, points: np.ndarray, y: Labels, levels: np.ndarray) -> ErrorQuantiles:
        """From ``points`` that were fused without their own rows' outcomes."""
        size = ErrorSize.fit(X.scores[:, :, 0], points[:, 0], y.truth[:, 0], y.weight)
        strata = Strata.of(X, y)
        recent = History.starting(RecentSize.unknown(len(strata), _HALF_LIFE))
        return cls(levels, size, strata, recent).updated({"views": X, "scores": points}, y)

    @property
    def quantiles(self) -> np.ndarray:
        """Of the errors, in units."""
        below = np.append(0, np.cumsum(self.counts))
        return np.interp(self.levels * below[-1], below, self.edges)

    def __call__(self, X: Views, points: Array) -> Array:
        quantiles = namespace(points).asarray(self.quantiles)
        factor = self._factor(self.recent.states[-1], self.strata.read(X))
        return points + (factor * self.size(X.scores[:, :, 0], points[:, 0]))[:, None] * quantiles

    def updated(self, values: Mapping[str, Any], y: Labels) -> ErrorQuantiles:
        X, points = values["views"], values["scores"][:, 0]
        errors = (y.truth[:, 0] - points) / self.size(X.scores[:, :, 0], points)
        if y.known is None:
            return attrs.evolve(self, counts=self.counts + self._histogram(errors, y.weight))
        strata, recent, counts = self.strata.including(X), self.recent.awaiting(y), self.counts
        all_groups, tail = strata.read(X), min(self.levels[0], 1 - self.levels[-1])
        for rows in periods(y):
            groups, outcomes = [one[rows] for one in all_groups], y[rows]
            issued = np.empty(len(rows))
            for state, some in recent.in_force(outcomes):
                issued[some] = self._factor(state, [one[some] for one in groups])
            n_before = recent.rows_before(outcomes)
            n_rows = np.array([n_before, n_before + len(rows)])
            decay = 0.5 ** np.ptp(np.minimum(1 / _HALF_LIFE, n_rows * tail / _TAIL_ROWS))
            counts = decay * counts + self._histogram(errors[rows] / issued, outcomes.weight)
            sizes = np.minimum(np.abs(errors[rows]), _MOST_TIMES * issued)
            state = recent.states[-1].plus(groups, sizes, outcomes.weight, n_before > 0)
            recent = recent.then(state, outcomes)
        return attrs.evolve(self, strata=strata, recent=recent, counts=counts)

    def _factor(self, recent: RecentSize, groups: list[Array]) -> Array:
        """1 for a category without a record."""
        lately = recent(groups)
        mixed = self.fixed_share + (1 - self.fixed_share) * lately
        return namespace(lately).where(lately > 0, mixed, 1.0)

    def _histogram(self, errors: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return np.bincount(np.searchsorted(self.edges[1:-1], errors), weight, len(self.counts))


@attrs.frozen(eq=False, slots=False)
class Shift(Stage):
    """Moves the strategy's result, the middle of the target, to the metric's quantile."""

    saved_as = "scaled-shift"
    output = "scores"
    inputs = ("views", "scores")

    by_output: list[ErrorQuantiles]

    @classmethod
    def fit(cls, X: Views, points: np.ndarray, y: Labels, level: float) -> Shift:
        outputs = (_output(X, points, k) for k in range(y.n_classes))
        levels = np.array([level])
        return cls([ErrorQuantiles.fit(*o, y.columns([k]), levels) for k, o in enumerate(outputs)])

    def __call__(self, X: Views, points: Array) -> Array:
        shifted = [stage(*_output(X, points, k)) for k, stage in enumerate(self.by_output)]
        return namespace(points).concat(shifted, axis=1)

    def updated(self, values: Mapping[str, Any], y: Labels) -> Shift:
        stages = []
        for k, stage in enumerate(self.by_output):
            X, points = _output(values["views"], values["scores"], k)
            stages.append(stage.updated({"views": X, "scores": points}, y.columns([k])))
        return Shift(stages)


def _output(X: Views, points: Array, k: int) -> tuple[Views, Array]:
    return X.replace(scores=X.scores[:, :, k : k + 1]), points[:, k : k + 1]
