"""Selection instead of fusion: the baseline that Džeroski and Ženko (2004) hold stacking to."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.weighters.costs import metric_cost


class BestView(fk.FixedWeighter):
    """All the weight on the view with the best mean average precision on the labelled rows.

    In a regression, it is the view with the best metric, by default the RMSE.
    """

    tasks = ("classification", "multilabel", "regression")
    needs_scores = True

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        costs = [_cost(y, view) for view in X.scores.swapaxes(0, 1)]
        self.weights_ = np.eye(len(costs))[np.argmin(costs)]


def _cost(y: fk.Labels, scores: np.ndarray) -> float:
    if y.task.predicts_probabilities:
        return -fk.mean_average_precision(y, scores)
    return y.task.error(scores, y) if y.metric is None else metric_cost(y, scores)
