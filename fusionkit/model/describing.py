"""Measure, at the end of a fit, what the model's summary will show."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusionkit.data.labels import Labels
from fusionkit.data.sampling import spread
from fusionkit.data.views import Views
from fusionkit.interfaces.read_metric import metric_of
from fusionkit.model.summary import Summary, ViewSummary
from fusionkit.optimize.decision import measure

_SCORED_ROWS, _WEIGHED_ROWS = 2_000, 100
"""The figures come from samples, so that they cost a small part of the fit."""


def describe(fuser: Any, given: Views, X: Views, y: Labels | None) -> Summary:
    """From all the views as ``given``, and the used ones as the strategy saw them, ``X``."""
    used = list(range(len(given.names)) if fuser.used_ is None else fuser.used_)
    strategy, is_gap = fuser.strategy_, np.isnan(given.scores[:, :, 0])
    coverage = 1 - np.count_nonzero(is_gap, axis=0) / len(given)
    weights: Any = [None] * len(used)
    if hasattr(strategy, "weights") and not strategy.batch_only:
        some = spread(np.arange(len(X)) if y is None else y.order, _WEIGHED_ROWS)
        weights = np.mean(strategy.weights(X[some]), axis=(0, 2)).tolist()
    title, alone = _alone(fuser, X, y, is_gap[:, used])
    reasons = strategy.left_out()
    views = [
        ViewSummary(name=str(name), coverage=share, left_out=f"not among the best {len(used)}")
        for name, share in zip(given.names, coverage.tolist())
    ]
    for place, view in enumerate(used):
        views[view] = ViewSummary(
            name=views[view].name,
            scale=fuser.normalizer_.describe(place),
            coverage=views[view].coverage,
            alone=alone[place],
            weight=weights[place],
            left_out=reasons.get(place, ""),
        )
    return Summary(views, title, strategy.describe(X.names))


def _alone(fuser: Any, X: Views, y: Labels | None, is_gap: np.ndarray) -> tuple[str, list[Any]]:
    """Each view's score on the rows that have it, by the user's metric or the task's loss."""
    if y is None:
        return "score", [None] * len(X.names)
    rows, y = y.sample(_SCORED_ROWS)
    metric = metric_of(y) if y.task.by_query else y.metric
    found: list[float | None] = []
    for scores, lacks in zip(y.task.bounded(X.scores[rows]).swapaxes(0, 1), is_gap[rows].T):
        scores, labels = y.task.answered(scores, lacks, y)
        if not len(labels):
            found.append(None)
        elif metric is None:
            found.append(y.task.error(scores, labels))
        else:
            found.append(measure(metric, labels, y.task.as_predictions(scores)))
    return y.task.error_name if metric is None else metric.title, found
