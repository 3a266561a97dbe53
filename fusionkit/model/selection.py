"""Rank the views by how much each adds to those before it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
from scipy import optimize

from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.optimize.decision import measure
from fusionkit.optimize.objective import objective_of
from fusionkit.optimize.robust import median_of_views
from fusionkit.registry.names import create, resolve

_ROWS = 5_000
"""Enough to tell apart any views whose difference matters."""
_RIDGE = 1e-6
"""A share of the trace, which keeps the system solvable when two views are copies."""


@attrs.frozen
class ForwardSelection:
    """Adds, again and again, the view that most lowers the cost of the set.

    Picking among many views by the labels alone overfits. So a set is judged by how well its best
    linear fusion matches a target that is half the labels and half the pool of all the views, the
    teacher; or, if the user fits for a metric, by that metric.
    """

    normalizer: Any

    def rank(self, X: Views, y: Labels, n_views: int) -> list[int]:
        rows, y = y.sample(_ROWS)
        cost, n_given = self.cost(X[rows], y), len(X.names)
        chosen: list[int] = []
        is_gap = np.isnan(X.scores).any(axis=2)
        for _ in range(min(n_views, n_given)):
            left = [view for view in range(n_given) if view not in chosen]
            if len(chosen) == n_views - 1:  # The last place must leave no row without a view.
                lacking = is_gap[is_gap[:, chosen].all(axis=1) & ~is_gap.all(axis=1)]
                left = [view for view in left if not lacking[:, view].any()] or left
            chosen.append(min(left, key=lambda view: cost([*chosen, view])))
        return chosen

    def cost(self, X: Views, y: Labels) -> Callable[[list[int]], Any]:
        """From the numbers of some views, to a key by which the better set sorts first."""
        X = X.only([]).replace(scores=X.scores, view_names=X.names)
        scores, y = self.normalized(X, y), y.task.prepare(X, y)
        is_gap = np.isnan(scores)
        # The pool makes do with the other views. In a set, a view's gaps count as knowing nothing.
        others = np.where(is_gap, median_of_views(scores), scores)
        filled = X.replace(scores=np.where(np.isnan(others), y.frequency, others))
        weighter = create("weighter", y.task.defaults.get("selection_weighter", "uniform"))
        teacher = weighter.fit_held_out(filled, y)
        values = y.task.to_additive(np.where(is_gap, y.frequency, scores))
        step, curvature = self.newton_step(teacher, y)
        halfway = y.task.to_additive(teacher) + step / 2
        fuse = _least_squares(values, halfway, curvature * y.weight[:, None])
        key = _sort_key(teacher, y)
        return lambda views: key(fuse(views))

    def normalized(self, X: Views, y: Labels) -> np.ndarray:
        return resolve("normalizer", self.normalizer).fit(X, y).transform(X.scores)

    def newton_step(self, teacher: np.ndarray, y: Labels) -> tuple[np.ndarray, np.ndarray]:
        """From the teacher to the labels on the additive scale, and the loss's curvature there."""
        return y.task.to_additive(y.truth) - y.task.to_additive(teacher), np.ones(teacher.shape)


def _least_squares(
    values: np.ndarray, target: np.ndarray, weight: np.ndarray
) -> Callable[[list[int]], np.ndarray]:
    """From some views to their non-negative fit to the target. All sets share one Gram matrix."""
    totals = weight.sum(axis=0)
    values = values - np.einsum("ic,ivc->vc", weight, values) / totals
    centre = np.sum(weight * target, axis=0) / totals
    design = values.swapaxes(0, 1).reshape(values.shape[1], -1)
    weighted = design * weight.ravel()
    gram, moments = weighted @ design.T, weighted @ (target - centre).ravel()
    gram += (_RIDGE * gram.trace() / len(gram) + np.finfo(float).tiny) * np.eye(len(gram))

    def fuse(views: list[int]) -> np.ndarray:
        root = np.linalg.cholesky(gram[np.ix_(views, views)])
        slopes = optimize.nnls(root.T, np.linalg.solve(root, moments[views]))[0]
        return (slopes @ design[views]).reshape(target.shape) + centre

    return fuse


def _sort_key(teacher: np.ndarray, y: Labels) -> Callable[[np.ndarray], tuple[float, ...]]:
    """A key by which the better fused values sort first."""
    loss, metric = objective_of(None, attrs.evolve(y, truth=(y.truth + teacher) / 2)), y.metric
    if metric is None:
        return lambda fused: (loss(fused.T)[0],)
    decision = metric.decide(y, teacher) if metric.sets_decision else None

    def cost(fused: np.ndarray) -> tuple[float, ...]:
        value = measure(metric, y, y.task.from_additive(fused), decision)
        return -metric.sign * value, loss(fused.T)[0]

    return cost
