"""Rank the views by how much each adds to those before it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
from scipy import optimize

from fusionkit.data.groups import query_starts, ranks_within
from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.interfaces.read_metric import metric_of
from fusionkit.optimize.decision import measure
from fusionkit.optimize.robust import median_of_views
from fusionkit.registry.names import create, resolve

_ROWS = 5_000
"""Enough to tell apart any views whose difference matters."""
_DRAWS = 200
"""Rough weights are enough to choose among runs."""
_RIDGE = 1e-6
"""A share of the trace, which keeps the system solvable when two views are copies."""


def rank_views(X: Views, y: Labels, n_views: int, normalizer: Any = "auto") -> list[int]:
    """The numbers of the ``n_views`` most useful views, by forward selection.

    Picking among many views by the labels alone overfits. So a set is judged by how well its best
    linear fusion matches a target that is half the labels and half the pool of all the views;
    or, if the user fits for a metric, by that metric.
    """
    rows, y = y.sample(_ROWS)
    if y.task.by_query:
        cost = _judge_runs(X[rows], y)
    else:
        scores = X.only([]).replace(scores=X.scores[rows], view_names=X.names)
        cost = _judge_views(scores, y, normalizer)
    return _forward(cost, len(X.names), n_views)


def _judge_views(X: Views, y: Labels, normalizer: Any) -> Callable[[list[int]], Any]:
    """A set of views is judged by its linear fusion, with the pool of all as the teacher."""
    scores = resolve("normalizer", normalizer).fit(X, y).transform(X.scores)
    scores, y = y.task.bounded(scores), y.task.prepare(X, y)
    is_gap = np.isnan(scores)
    # The pool makes do with the other views. In a set, a view's gaps count as knowing nothing.
    others = np.where(is_gap, median_of_views(scores), scores)
    filled = X.replace(scores=np.where(np.isnan(others), y.frequency, others))
    teacher = create("weighter", "pool").fit_held_out(filled, y)
    values = y.task.to_additive(np.where(is_gap, y.frequency, scores))
    fuse, cost = _least_squares(values, teacher, y), _sort_key(teacher, y)
    return lambda views: cost(fuse(views))


def _forward(cost: Callable[[list[int]], Any], n_given: int, n_wanted: int) -> list[int]:
    chosen: list[int] = []
    for _ in range(min(n_wanted, n_given)):
        left = [view for view in range(n_given) if view not in chosen]
        chosen.append(min(left, key=lambda view: cost([*chosen, view])))
    return chosen


def _judge_runs(X: Views, y: Labels) -> Callable[[list[int]], float]:
    """A set of runs is judged by the metric of its reciprocal ranks, under the whole's weights."""
    ranks, metric = ranks_within(X.scores, query_starts(X.queries)), metric_of(y)
    by_rank = create("weighter", "listwise", rank_share=1.0, n_draws=_DRAWS)
    X = X.replace(scores=np.zeros(ranks.shape), ranks=ranks)
    by_rank.fit(X, y)
    by_query = metric.by_query(y)

    def cost(views: list[int]) -> float:
        kept = np.where(np.isin(np.arange(len(X.names)), views)[:, None], ranks, np.nan)
        fused = by_rank.prior(X.replace(ranks=kept))[:, 0]
        return -metric.sign * by_query(np.where(fused > 0, fused, -np.inf)).mean()

    return cost


def _least_squares(
    values: np.ndarray, teacher: np.ndarray, y: Labels
) -> Callable[[list[int]], np.ndarray]:
    """From some views to their non-negative fit, on the additive scale, to the halfway target.

    It is one Newton step from the teacher, so all sets share one Gram matrix.
    """
    curvature = y.task.curvature(teacher)
    weight = curvature * y.weight[:, None]
    target = y.task.to_additive(teacher) + y.task.residuals(teacher, y) / curvature / 2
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
    loss, metric = y.task.loss(attrs.evolve(y, truth=(y.truth + teacher) / 2)), y.metric
    if metric is None:
        return lambda fused: (loss(fused.T)[0],)
    decision = metric.decide(y, teacher) if metric.sets_decision else None

    def cost(fused: np.ndarray) -> tuple[float, ...]:
        value = measure(metric, y, y.task.from_additive(fused), decision)
        return -value if metric.greater_is_better else value, loss(fused.T)[0]

    return cost
