"""Selection instead of fusion: the baseline that Džeroski and Ženko (2004) hold stacking to."""

from __future__ import annotations

import numpy as np

import fusionkit as fk


class BestView(fk.FixedWeighter):
    """All the weight on the view with the best mean average precision on the labelled rows.

    In a regression, it is the view with the best metric, by default the RMSE.
    """

    tasks = ("classification", "multilabel", "regression")
    needs_scores = True

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        costs = [y.task.view_cost(view, y) for view in X.scores.swapaxes(0, 1)]
        self.weights_ = np.eye(len(costs))[np.argmin(costs)]
