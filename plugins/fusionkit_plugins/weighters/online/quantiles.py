"""What the pinball loss teaches about a mixture of quantiles: its width, and whom to follow.

Both read the loss as that of an asymmetric Laplace likelihood of unknown scale. A forecast with
the total loss L on n outcomes then has a likelihood in proportion to L ** -n.
"""

from __future__ import annotations

from typing import Annotated

import attrs
import numpy as np

import fusionkit as fk

_LOG_FACTORS = np.log(2) * np.arange(-6, 31) / 6
"""From a half to 32."""
_PRIOR_SCALE = 0.25
"""Of the Laplace prior on a width's log factor."""
_LOG_PRIOR_ODDS = -7.0
"""That a view alone is better than the mixture."""
_WILD = 20.0
"""In units. A larger miss counts as this, so that no row decides alone."""
_TINY = 1e-9


@attrs.frozen(eq=False, slots=False)
class Width(fk.Record):
    """Stretches quantiles around their median, by the posterior mean of one log factor."""

    saved_as = "quantile-width"

    levels: Annotated[np.ndarray, "levels"]
    losses: Annotated[np.ndarray, "factors"] = attrs.Factory(lambda: np.zeros_like(_LOG_FACTORS))
    count: float = 0.0
    factor: float = 1.0

    def __call__(self, quantiles: fk.Array) -> fk.Array:
        return quantiles + (self.factor - 1) * self._offsets(quantiles)

    def plus(
        self, quantiles: np.ndarray, y: fk.Labels, unit: np.ndarray, count: float, decay: float = 1
    ) -> Width:
        """After outcomes that are worth ``count`` independent ones. ``unit`` is (rows, 1)."""
        offsets = self._offsets(quantiles)
        unit = np.maximum(unit, np.abs(offsets).max(axis=1, keepdims=True) / _WILD)
        offsets = offsets / unit
        misses = np.clip((_outcomes(y) - quantiles) / unit + offsets, -_WILD, _WILD)
        factors = np.exp(_LOG_FACTORS)
        new = [y.weight @ _pinball(misses - one * offsets, self.levels) for one in factors]
        losses, count = decay * self.losses + new, decay * self.count + count
        logits = -count * np.log(losses + _TINY) - np.abs(_LOG_FACTORS) / _PRIOR_SCALE
        log_factor = np.average(_LOG_FACTORS, weights=np.exp(logits - logits.max()))
        return Width(self.levels, losses, count, float(np.exp(log_factor)))

    def _offsets(self, quantiles: fk.Array) -> fk.Array:
        """From the median, which is interpolated if it isn't among the levels."""
        shares = [np.interp(0.5, self.levels, one) for one in np.eye(len(self.levels))]
        return quantiles - quantiles @ fk.namespace(quantiles).asarray(np.array(shares)[:, None])


@attrs.frozen(eq=False, slots=False)
class Refinement(fk.Record):
    """Moves a mixture to any view that has been far better on its own, and then sets its width."""

    saved_as = "quantile-refinement"

    width: Width
    half_life: float
    """Of the views' losses, in periods."""
    sums: Annotated[np.ndarray, "sums", "views"]
    """Where each view was present: the periods, its loss, and the mixture's."""
    odds: Annotated[np.ndarray, "views"]
    """Of each view against the mixture."""
    reach: float = 4.0
    """Here a view is clipped this many times as far from the median."""
    width_half_life: float = 100.0

    @classmethod
    def blank(cls, levels: np.ndarray, n_views: int, half_life: float) -> Refinement:
        return cls(Width(levels), half_life, np.zeros((3, n_views)), np.zeros(n_views))

    def __call__(self, views: fk.Array, mixture: fk.Array) -> tuple[fk.Array, fk.Array]:
        """Each view's share, and the (rows, 1, levels) result before its width is set."""
        xp = fk.namespace(views)
        gaps = xp.isnan(views)
        odds = xp.where(xp.any(gaps, axis=2), 0.0, xp.asarray(self.odds))
        shares = odds / (1 + xp.sum(odds, axis=1, keepdims=True))
        return shares, mixture + shares[:, None, :] @ xp.where(gaps, 0.0, views - mixture)

    def plus(
        self, trials: np.ndarray, y: fk.Labels, unit: np.ndarray, continues: bool
    ) -> Refinement:
        """After a period, which counts as one outcome since its rows share their luck.

        ``trials`` are, as issued: the views, the mixture, and what :meth:`__call__` made of them.
        """
        misses = (_outcomes(y)[:, None] - trials[:, :-1]) / unit[:, None]
        losses = y.weight[:, None] * _pinball(misses.clip(-_WILD, _WILD), self.width.levels)
        has, step = ~np.isnan(losses[:, :-1]), float(not continues)
        new = step * has.any(axis=0), np.nansum(losses[:, :-1], axis=0), losses[:, -1] @ has
        count, own, mixed = sums = 0.5 ** (step / self.half_life) * self.sums + np.array(new)
        log_odds = _LOG_PRIOR_ODDS + count * np.log((mixed + _TINY) / (own + _TINY))
        width = self.width.plus(trials[:, -1], y, unit, step, 0.5 ** (step / self.width_half_life))
        return attrs.evolve(self, width=width, sums=sums, odds=np.exp(np.minimum(log_odds, 500)))


def _outcomes(y: fk.Labels) -> np.ndarray:
    return y.task.to_additive(y.truth)


def _pinball(misses: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return (misses * (levels - (misses < 0))).mean(axis=-1)
