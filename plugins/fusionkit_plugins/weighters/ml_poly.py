"""ML-Poly: Gaillard, Stoltz and van Erven, "A Second-order Bound with Excess Losses" (2014)."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np

import fusionkit as fk

_PASSES = 100
"""Enough to come near the best fixed weights."""


@fk.component
class MlPoly(fk.Weighter):
    """Weights in proportion to each view's positive regret, over the sum of its squares.

    With ``r = slope of the loss · (fused - view)`` for each outcome, a view's weight is
    ``(Σr)₊ / (max r² + Σr²)``, or equal for all if none has regret. A missing view has none.
    Outcomes count in the order in which they became known, as in R's opera, whose default this
    is. Rows without times have no order, so they count together, a hundred times over.

    Parameters
    ----------
    loss
        A :class:`PointwiseLoss`. None is the task's own; for numbers, the squared error.
    """

    tasks = ("regression",)
    needs_labels = needs_scores = handles_missing = True

    loss: Any = None

    regret_: Annotated[np.ndarray, "views"]
    squares_: Annotated[np.ndarray, "views"]
    largest_square_: float

    state_version = 1

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        self.regret_, self.squares_ = np.zeros((2, len(X.names)))
        self.largest_square_ = float(np.finfo(float).tiny)
        self.partial_fit(X, y)

    def partial_fit(self, X: fk.Views, y: fk.Labels) -> None:
        loss = self.loss or self.task_.defaults.get("proper_loss")
        loss = fk.create("loss", loss) if isinstance(loss, str) else loss
        periods = [np.arange(len(y))] * _PASSES
        if y.known is not None:
            order = np.argsort(y.known)
            periods = np.split(order, fk.query_starts(y.known[order])[1:-1])
        for rows in periods:
            period = X[rows]
            fused = self.task_.to_additive(self.prior(period))
            slopes = fk.objective_of(loss, y[rows])(fused.T)[1].T
            leads = np.nan_to_num(fused[:, None] - self.task_.to_additive(period.scores))
            regrets = np.einsum("ic,ivc->iv", slopes, leads)
            self.regret_ = self.regret_ + regrets.sum(axis=0)
            self.squares_ = self.squares_ + np.square(regrets).sum(axis=0)
            self.largest_square_ = max(self.largest_square_, float(np.square(regrets).max()))

    def weights(self, X: fk.Views) -> fk.Array:
        scores = self.arranged(X).scores
        xp = fk.namespace(scores)
        present = xp.astype(~xp.isnan(scores), xp.float64)
        merits = np.maximum(self.regret_, 0) / (self.largest_square_ + self.squares_)
        merits = present * xp.asarray(merits[:, None])
        merits = xp.where(xp.any(merits > 0, axis=1, keepdims=True), merits, present)
        total = xp.sum(merits, axis=1, keepdims=True)
        return merits / xp.where(total > 0, total, 1.0)
