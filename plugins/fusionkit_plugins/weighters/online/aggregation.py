"""The state of online aggregation: what it forecasts, and how a period's outcomes change it."""

from __future__ import annotations

import itertools
from typing import Annotated, NamedTuple

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.weighters.online.quantiles import Refinement

_SHARED_VARIANCE = 0.1
"""Of the members' mean squared regret. It keeps a member that is close to the mixture near zero."""
_RIDGE = 4.0
"""In rows: a coefficient of a correction is expected within about 0.5 of zero."""
_WILD = 20.0
"""A view this many times as large as every outcome so far, and as another view, is a glitch."""


@attrs.frozen(eq=False, slots=False)
class Regrets(fk.Record):
    """Exponential weights: ``softmax(Σ rate · R / √(Q + shared · mean Q))``, summed over layers.

    R is a member's discounted regret, and Q that of its square. A period's rows share their luck,
    so they are summed before squaring. A new member or group starts at zero.
    """

    saved_as = "regrets"

    layers: list[fk.DiscountedSums]
    rates: Annotated[np.ndarray, "layers"]
    shared: float = _SHARED_VARIANCE

    @property
    def n_members(self) -> int:
        return self.layers[0].table.shape[1] // 2

    def __call__(self, groups: list[fk.Array], odds: fk.Array) -> fk.Array:
        """(rows, members) weights, from prior ``odds`` that are 0 for an absent member."""
        xp, n_members, logits = fk.namespace(odds), self.n_members, 0.0
        for layer, rate, its_groups in zip(self.layers, self.rates.tolist(), groups):
            sums = layer(its_groups)
            regret, squares = sums[:, :n_members], sums[:, n_members:]
            variance = squares + self.shared / n_members * xp.sum(squares, axis=1, keepdims=True)
            logits = logits + rate * regret / xp.sqrt(variance + 1e-12)
        logits = xp.where(odds > 0, logits, -np.inf)
        weights = odds * xp.exp(logits - xp.max(logits, axis=1, keepdims=True))
        return weights / xp.sum(weights, axis=1, keepdims=True)

    def plus(
        self, groups: list[np.ndarray], regrets: np.ndarray, continues: bool = False
    ) -> Regrets:
        layers = [
            one.plus(its, regrets, squares=True, continues=continues)
            for one, its in zip(self.layers, groups)
        ]
        return Regrets(layers, self.rates, self.shared)


@attrs.frozen(eq=False, slots=False)
class DiscountedRidge(fk.Record):
    """Ridge regressions that differ only in how fast they forget."""

    saved_as = "discounted-ridge"

    half_lives: Annotated[np.ndarray, "fits"]
    gram: Annotated[np.ndarray, "fits", "inputs", "inputs"]
    moments: Annotated[np.ndarray, "fits", "inputs"]
    coefficients: Annotated[np.ndarray, "fits", "inputs"]

    @classmethod
    def zeros(cls, half_lives: tuple[float, ...], n_inputs: int) -> DiscountedRidge:
        zeros = np.zeros((len(half_lives), n_inputs))
        return cls(np.array(half_lives, float), np.zeros((*zeros.shape, n_inputs)), zeros, zeros)

    def plus(
        self, inputs: np.ndarray, target: np.ndarray, weight: np.ndarray, continues: bool = False
    ) -> DiscountedRidge:
        decay, weighted = 0.5 ** ((not continues) / self.half_lives[:, None]), inputs.T * weight
        gram = decay[:, None] * self.gram + weighted @ inputs
        moments = decay * self.moments + weighted @ target
        solved = np.linalg.solve(gram + _RIDGE * np.eye(inputs.shape[1]), moments[:, :, None])
        return DiscountedRidge(self.half_lives, gram, moments, solved[:, :, 0])


class Forecast(NamedTuple):
    """On the additive scale. Each array's first axis is the rows, and its last the columns."""

    views: fk.Array
    """Clipped, and followed by their median. An absent one equals ``mixture``."""
    weights: fk.Array
    mixture: fk.Array
    size: fk.Array
    """Of the recent errors in the row's categories."""
    scale: fk.Array
    """Of the row, against those that had these errors."""
    inputs: fk.Array
    """Of the corrections: the views' deviations from the mixture, its biases, and size · scale."""
    candidates: fk.Array
    """The mixture, its corrections, and last the base. An absent one equals ``fused``."""
    shares: fk.Array
    fused: fk.Array
    trials: fk.Array
    """What a refinement learns from."""


@attrs.frozen(eq=False, slots=False)
class Aggregation(fk.Record):
    """Weighs the views into a mixture, and then the mixture against its corrections and a base."""

    saved_as = "aggregation"

    clip: float
    size: fk.RecentSize
    """Of the errors of the views' median."""
    origin: Annotated[np.ndarray, "columns"]
    """Where zero lies on the additive scale."""
    usual: list[fk.RecentSize]
    """Of the views' level, and of their spread."""
    of_views: Regrets
    ridge: DiscountedRidge
    biases: list[fk.DiscountedSums]
    """Of the mixture, in units of size · scale: for each half-life, one for each layer."""
    of_candidates: Regrets
    refinement: Refinement | None = None
    head_start: float = 0.0
    n_rows: float = 0.0
    """The base's prior odds against all else are 1 + head_start / n_rows: the ratio of the rows
    that each has behind it."""
    slack: float = 0.5
    largest: float = 1.0
    wild: float = _WILD
    bias_rows: float = 1.0
    """A bias is shrunk as if by this many rows without one."""

    def __call__(self, values: fk.Array, groups: list[fk.Array], base: fk.Array) -> Forecast:
        """From (rows, views, columns) ``values`` and a (rows, columns) ``base``, NaN if absent."""
        xp, recent = fk.namespace(values), self.size(groups)
        values, median, radius = self._around_median(values, recent[:, None, None])
        views = xp.concat([_clipped(values, median, radius), median], axis=1)
        has = ~xp.isnan(views)
        weights = self.of_views(groups, xp.astype(xp.any(has, axis=2), views.dtype))
        mixture = weights[:, None, :] @ xp.where(has, views, views[:, -1:, :])
        views = xp.where(has, views, mixture)

        refined = trials = mixture
        if self.refinement is not None:
            loose = _clipped(values, median, self.refinement.reach * radius)
            earned, followed = self.refinement(loose, mixture)
            refined = self.refinement.width(followed)
            trials = xp.concat([loose, mixture, followed], axis=1)
            earned = xp.concat([earned, xp.zeros_like(earned[:, :1])], axis=1)
            weights = earned + (1 - xp.sum(earned, axis=1, keepdims=True)) * weights

        scale = self._scale(views, groups)
        size = (recent * scale)[:, None, None] * xp.ones_like(mixture)
        biases = [
            size * one.mean(its, self.bias_rows)[:, None, None]
            for one, its in zip(self.biases, itertools.cycle(groups))
        ]
        inputs = xp.concat([views - mixture, *biases, size], axis=1)
        fitted, steady = xp.asarray(self.ridge.coefficients) @ inputs, biases[-len(groups) :]
        own = refined + xp.concat([xp.zeros_like(size), fitted, *steady], axis=1)

        lacks = xp.any(xp.isnan(base), axis=1, keepdims=True)
        odds = (self.of_candidates.n_members - 1) * (1 + self.head_start / max(self.n_rows, 1e-9))
        odds = xp.concat([xp.ones_like(own[:, :, 0]), odds * xp.astype(~lacks, own.dtype)], axis=1)
        shares = self.of_candidates(groups, odds)
        base, lacks = base[:, None, :], lacks[:, None, :]
        fused = shares[:, None, :] @ xp.concat([own, xp.where(lacks, 0.0, base)], axis=1)
        candidates = xp.concat([own, xp.where(lacks, fused, base)], axis=1)
        return Forecast(
            views, weights, mixture, recent, scale, inputs, candidates, shares, fused, trials
        )

    def _scale(self, views: fk.Array, groups: list[fk.Array]) -> fk.Array:
        """The median of 1 and the ratios of the views' level and spread to their usual values.

        Either alone misleads: a level may cross zero, and views may agree by chance.
        """
        xp, signs = fk.namespace(views), zip(self.usual, self._level_and_spread(views))
        level, spread = (xp.minimum(usual.ratio(groups, one), self.wild) for usual, one in signs)
        return xp.maximum(xp.minimum(level, spread), xp.minimum(xp.maximum(level, spread), 1.0))

    def _level_and_spread(self, views: fk.Array) -> list[fk.Array]:
        """Of each row: the mean distance of its views from zero, and from their median."""
        xp = fk.namespace(views)
        centres = xp.asarray(self.origin), views[:, -1:, :]
        return [xp.mean(abs(views - centre), axis=(1, 2)) for centre in centres]

    def _around_median(self, values: fk.Array, size: fk.Array) -> tuple[fk.Array, ...]:
        """The views without their glitches, their median, and the radius to clip them to."""
        xp, magnitudes = fk.namespace(values), abs(values)
        least = xp.min(xp.where(xp.isnan(values), np.inf, magnitudes), axis=1, keepdims=True)
        least = xp.reshape(least, (-1, 1, values.shape[2]))  # Tracing loses a minimum's shape.
        values = xp.where(magnitudes > self.wild * (least + self.largest), np.nan, values)
        median = fk.median_of_views(values)
        width = xp.max(median, axis=2, keepdims=True) - xp.min(median, axis=2, keepdims=True)
        deviation = 1.5 * fk.median_of_views(abs(values - median))
        excess = xp.maximum(size - width / 2, 0.0)
        return values, median, self.clip * (deviation + width / 4 + self.slack * excess)

    def plus(
        self, issued: Forecast, groups: list[np.ndarray], y: fk.Labels, loss: object, n_before: int
    ) -> Aggregation:
        """After one period's outcomes, given the forecasts as they were ``issued``.

        ``n_before`` rows of the period came earlier.
        """
        objective, (target, _) = fk.objective_of(loss, y), y.task.loss_targets(y)
        size, ridge, biases, unit = self.size, self.ridge, self.biases, np.ones((len(y), 1))
        mixture, fused = issued.mixture[:, 0], issued.fused[:, 0]
        usual, continues = self.usual, n_before > 0
        if y.truth.dtype != bool:  # An amount's error has a size, and the loss sees it in that.
            errors = np.abs(issued.views[:, -1] - target).mean(axis=1)
            most = _WILD * (issued.size + np.ptp(issued.views, 1).mean(1))
            errors = np.where(issued.size > 0, np.minimum(errors, most), errors)
            size = size.plus(groups, errors, y.weight, continues)
            unit = np.maximum(size(groups), 1e-9)[:, None]
            left = np.clip((target - mixture) / unit, -_WILD, _WILD)
            left[np.abs(left) < 1e-6] = 1e-6
            mixture, fused = target - left, target - np.clip((target - fused) / unit, -_WILD, _WILD)
        slopes = objective(mixture.T)[1].T
        if len(ridge.half_lives):
            weight = np.abs(slopes / left)  # As in iteratively reweighted least squares.
            inputs = np.clip(issued.inputs / unit[:, None], -_WILD, _WILD).swapaxes(1, 2)
            # A period's n rows share much of their luck, so together they count as √n.
            shared = weight.ravel() / (np.sqrt(n_before + len(y)) + np.sqrt(n_before))
            ridge = ridge.plus(inputs.reshape(left.size, -1), left.ravel(), shared, continues)
            scale = issued.scale  # A bias is the slope of what is left on this.
            sums = np.array([scale * (weight * left).sum(axis=1), scale**2 * weight.sum(axis=1)]).T
            layers = zip(biases, itertools.cycle(groups))
            biases = [one.plus(its, sums, continues=continues) for one, its in layers]
            signs = zip(usual, self._level_and_spread(issued.views))
            usual = [one.plus(groups, sign, y.weight, continues) for one, sign in signs]
        of_views = _regrets(slopes, issued.mixture - issued.views, unit)
        of_candidates = _regrets(objective(fused.T)[1].T, issued.fused - issued.candidates, unit)
        return attrs.evolve(
            self,
            size=size,
            usual=usual,
            of_views=self.of_views.plus(groups, of_views, continues),
            ridge=ridge,
            biases=biases,
            of_candidates=self.of_candidates.plus(groups, of_candidates, continues),
            refinement=self.refinement and self.refinement.plus(issued.trials, y, unit, continues),
            n_rows=self.n_rows + len(y),
            largest=max(self.largest, float(np.abs(target).max())),
        )


def _clipped(values: fk.Array, median: fk.Array, radius: fk.Array) -> fk.Array:
    xp = fk.namespace(values)
    clipped = xp.minimum(xp.maximum(values, median - radius), median + radius)
    return xp.where(xp.isnan(values), np.nan, clipped)


def _regrets(slopes: np.ndarray, gaps: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """(rows, members): by the gradient trick, how much lower each member's loss would have been."""
    return (np.clip(gaps / unit[:, None], -_WILD, _WILD) @ slopes[:, :, None])[:, :, 0]
