"""What ``pool`` and ``gate`` predict with."""

from __future__ import annotations

from typing import Annotated

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.pooling.adding import MixtureFill
from fusionkit_plugins.pooling.aligning import Alignment, MedianClipping
from fusionkit_plugins.pooling.averaging import Remainder
from fusionkit_plugins.pooling.clipping import Clipping
from fusionkit_plugins.pooling.context import Term
from fusionkit_plugins.pooling.cues import Cue
from fusionkit_plugins.pooling.linear import Linear
from fusionkit_plugins.pooling.rules import pooling_rule
from fusionkit_plugins.upgrades.clipping import Tamer


def softplus(values: fk.Array) -> fk.Array:
    """``log(1 + exp(values))``: a weight can grow steadily, and fall to zero but not below."""
    xp = fk.namespace(values)
    return xp.maximum(values, 0.0) + xp.log1p(xp.exp(-xp.abs(values)))


@attrs.frozen(eq=False, slots=False)
class Layers(fk.Record):
    """A sample's effects: on each member's height, then on its trust, and then each column's shift.

    A member's weight is ``scale · softplus(start + height) · 2 sigmoid(trust)``. Context can raise
    a specialist without limit. Trust follows the cues and levels off, since they only tell whether
    a view is sound.
    """

    saved_as = "layers"

    scale: float
    start: Annotated[np.ndarray, "members"]
    total: float | None
    """What the weights are scaled to sum to, if they make a mean."""
    constant: Annotated[np.ndarray, "effects"]
    terms: list[Term] = attrs.Factory(list)
    cues: list[Cue] = attrs.Factory(list)
    gain: float = 1.0
    """A factor on the result."""
    least: float = -40.0
    """Keeps the weights from all rounding to zero."""

    def effects(self, X: fk.Views, values: fk.Array, columns: list[fk.Array]) -> fk.Array:
        """From the views' additive ``values``, and the column that each term has read."""
        xp = fk.namespace(values)
        by_view = sum((cue(X, values) for cue in self.cues), xp.zeros_like(values[:, :, 0]))
        rest = xp.zeros_like(values[:, 0, :])
        trust = xp.concat([by_view, rest[:, :1]], axis=1)
        effects = xp.concat([xp.zeros_like(trust), trust, rest], axis=1) + xp.asarray(self.constant)
        return sum((term.function(column) for term, column in zip(self.terms, columns)), effects)

    def weights(self, effects: fk.Array) -> fk.Array:
        xp, n = fk.namespace(effects), len(self.start)
        heights = xp.maximum(xp.asarray(self.start) + effects[:, :n], self.least)
        trust = xp.maximum(effects[:, n : 2 * n], self.least)
        weights = self.scale * softplus(heights) * 2 / (1 + xp.exp(-trust))
        if self.total is None:
            return weights
        return weights * (self.total / xp.sum(weights, axis=1, keepdims=True))

    def fused(self, members: fk.Array, effects: fk.Array) -> fk.Array:
        shifts = effects[:, 2 * len(self.start) :]
        return self.gain * ((self.weights(effects)[:, None, :] @ members)[:, 0, :] + shifts)


@attrs.frozen(eq=False, slots=False)
class Pooling(fk.Record):
    """Fills the gaps, clips the views, and adds them and their consensus up by weight."""

    saved_as = "pooling"

    task: fk.Task
    fill: MixtureFill | Alignment | None
    clipping: Clipping | MedianClipping | Tamer | None
    mixture: Annotated[np.ndarray, "views"]
    linear: Linear
    """Over the members: the views, and then their consensus."""
    layers: Layers | None = None
    """If there are any, their weights replace the exponents."""
    remainder: Remainder | None = None

    def read(self, X: fk.Views) -> list[np.ndarray]:
        """The columns of context that it needs, as arrays of numbers."""
        return [term.read(X) for term in self.layers.terms] if self.layers else []

    def __call__(self, X: fk.Views, columns: list[fk.Array]) -> fk.Array:
        scores, members = self.members(X.scores)
        if self.layers is None:
            return self.task.from_additive(
                self.linear(members, scores) + self.rest(scores, members)
            )
        effects = self.layers.effects(X, members[:, :-1, :], columns)
        fused = self.layers.fused(self.regated(scores, members, effects), effects)
        rest = self.layers.gain * self.rest(scores, members)
        return self.task.from_additive(fused + self.linear.offset(scores) + rest)

    def rest(self, scores: fk.Array, members: fk.Array) -> fk.Array | float:
        """What the remainder adds, if there is one."""
        if self.remainder is None:
            return 0.0
        return self.remainder(self.task.to_additive(scores), members)

    def regated(self, scores: fk.Array, members: fk.Array, effects: fk.Array) -> fk.Array:
        """The members, with a mixture in which each view rises and falls as its own weight does."""
        mixture = self._mixture(effects)
        return pooling_rule(self.task).members(self.task, mixture, scores, members[:, :-1, :])

    def _mixture(self, effects: fk.Array) -> fk.Array:
        assert self.layers is not None
        per_weight = self.mixture / softplus(self.layers.start[:-1])
        return self.layers.weights(effects)[:, :-1] * fk.namespace(effects).asarray(per_weight)

    def members(self, scores: fk.Array) -> tuple[fk.Array, fk.Array]:
        """The scores as the fill leaves them, and the (rows, members, columns) values to add up."""
        if scores.shape[1] != len(self.mixture):
            raise ValueError("The scores have other views than those that were fitted.")
        scores = scores if self.fill is None else self.fill(scores, self.task)
        values = self.task.to_additive(scores)
        values = values if self.clipping is None else self.clipping(values)
        mixture = fk.namespace(values).asarray(self.mixture)
        return scores, pooling_rule(self.task).members(self.task, mixture, scores, values)

    def weights(self, X: fk.Views) -> np.ndarray:
        """(rows, views): each view's weight, with its part of the consensus'."""
        weights, mixture = self.linear.exponents[None], self.mixture
        if self.layers is not None:
            values = self.members(X.scores)[1][:, :-1]
            effects = self.layers.effects(X, values, self.read(X))
            weights, mixture = self.layers.weights(effects), self._mixture(effects)
        is_present = ~np.isnan(X.scores).all(axis=2)
        own = weights[:, :-1] * is_present
        shared = (weights.sum(axis=1) - own.sum(axis=1)).clip(np.finfo(float).eps)
        return fk.shares(own + shared[:, None] * fk.shares(mixture * is_present, 1), axis=1)

    def varies_with(self) -> list[str]:
        if self.layers is None:
            return []
        names = [str(term.view) for term in self.layers.terms]
        return names + [name for cue in self.layers.cues for name in cue.source.names]
