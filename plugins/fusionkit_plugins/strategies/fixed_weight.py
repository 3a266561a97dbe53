"""Fixed-weight late fusion (FWLF), a baseline of Liu et al., "Sample-Specific Late Fusion"."""

from __future__ import annotations

from typing import Annotated, Any

import attrs
import numpy as np
from scipy import optimize

import fusionkit as fk
from fusionkit_plugins.neighborhoods import features_or_scores

_LOSS_WEIGHTS = (0.1, 10.0, 1000.0)
"""The paper's range, in steps coarse enough to tell apart by validation."""
_SMOOTHING = (1e-1, 1e-3, 1e-5)
"""The Moreau envelope's widths. A wide one leads the descent to where a sharp one can finish."""

_LEAST_WEIGHT = 100 * _SMOOTHING[-1]
"""Weights that are all below this come from the smoothing, and stand for w = 0."""


@fk.component
class FixedWeight(fk.Strategy):
    """For each class, the one w ≥ 0 whose ``f = scores · w`` minimises fᵀLf + loss_weight·loss(f).

    ``coefficients_`` holds these minimisers as (views, classes). They are scaled to sum to 1, so
    that classes compare. Where one outlying negative makes w = 0 the optimum, the views count
    equally.

    Parameters
    ----------
    graph, loss
        As in ``sslf``.
    loss_weight
        How much the loss counts. None chooses by two-fold validation on the labelled rows.
    """

    needs_labels = True
    needs_probabilities = True
    gives_probabilities = True

    graph: Any = "knn-gaussian"
    loss: Any = "infinite-push"
    loss_weight: float | None = attrs.field(
        default=None, validator=attrs.validators.optional(attrs.validators.gt(0))
    )

    loss_weight_: float
    coefficients_: Annotated[np.ndarray, "views", "classes"]

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        """The labelled rows come first in ``X``, and any others follow."""
        graph = self.fit_part("graph", features_or_scores(X, self.task_))
        blank = np.zeros((len(X), y.n_classes))
        problem = fk.Problem(graph.affinity_, blank, np.arange(len(y)), y.positive)
        by_class = np.ascontiguousarray(X.scores.transpose(2, 0, 1))
        roughness = [scores.T @ (scores - problem.diffuse(scores)) for scores in by_class]

        def solve(rows: np.ndarray, loss_weight: float) -> np.ndarray:
            terms = fk.loss_terms(self.part("loss"), y.positive[rows], y.weight[rows])
            weights = np.full(X.scores.shape[1:], 1 / len(X.names))
            for c, term in terms.items():
                weights[:, c] = _minimise(roughness[c], by_class[c, rows], term, loss_weight)
            return weights

        def held_out_quality(loss_weight: float) -> float:
            fused = np.empty(y.positive.shape)
            for train, test in y.folds(2):
                weights = fk.shares(solve(train[np.argsort(y.keys[train])], loss_weight))
                fused[test] = np.einsum("ivc,vc->ic", X.scores[test], weights)
            return fk.mean_average_precision(y, fused)

        self.loss_weight_ = self.loss_weight or max(_LOSS_WEIGHTS, key=held_out_quality)
        self.coefficients_ = solve(y.order, self.loss_weight_)

    def fit_jointly(self, X: fk.Views, y: fk.Labels | None, unlabeled: fk.Views) -> np.ndarray:
        return self.fit(X.join(unlabeled), y).fuse(unlabeled)

    def fuse(self, X: fk.Views) -> np.ndarray:
        return np.einsum("ivc,ivc->ic", X.scores, self.weights(X))

    def weights(self, X: fk.Views) -> np.ndarray:
        return np.broadcast_to(fk.shares(self.coefficients_), X.scores.shape)


def _minimise(
    roughness: np.ndarray, scores: np.ndarray, term: fk.LossTerm, loss_weight: float
) -> np.ndarray:
    """Descend on the loss's Moreau envelope, whose gradient any prox gives, as it sharpens."""
    weights = np.full(len(roughness), 1 / len(roughness))
    pos, neg, loss, loss_weight = term.pos, term.neg, term.loss, loss_weight * term.scale
    prox = fk.ProximalOperator(loss, 1.0, {0: (pos, neg)})

    def cost(w: np.ndarray, step: float) -> tuple[float, np.ndarray]:
        fused = scores @ w
        nearest = prox(fused[:, None], step)[:, 0]
        gap, slope = fused - nearest, roughness @ w / loss_weight
        envelope = loss.value(nearest[pos], nearest[neg]) + gap @ gap / (2 * step)
        return w @ slope + envelope, 2 * slope + gap @ scores / step

    for step in _SMOOTHING:
        options = {"method": "SLSQP", "bounds": optimize.Bounds(0, np.inf), "tol": 1e-11}
        weights = optimize.minimize(cost, weights, args=(step,), jac=True, **options).x
    return np.maximum(weights, 0) * (weights.max() > _LEAST_WEIGHT)
