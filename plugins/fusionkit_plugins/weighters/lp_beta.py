"""Gehler and Nowozin, "On Feature Combination for Multiclass Object Classification" (2009)."""

from __future__ import annotations

import math

import attrs
import numpy as np
from scipy import optimize, sparse

import fusionkit as fk

_MAX_ROWS = 3_000
"""The linear program takes about a second at this size."""


@fk.component
class LpBeta(fk.FixedWeighter):
    """The weights that maximise the soft margin between each row's class and its best rival.

    Each label of a multi-label target is its own two-class row. Over 3,000 rows are sampled.

    Parameters
    ----------
    nu
        At most this share of the rows may fall short of the margin.
    """

    needs_scores = True
    needs_probabilities = True

    nu: float = attrs.field(default=0.8, validator=[attrs.validators.gt(0), attrs.validators.le(1)])

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        n_questions = y.task.to_outcomes(y.truth[:1]).shape[1]
        rows, y = y.sample(math.ceil(_MAX_ROWS / n_questions))
        scores, y = X.scores[rows[y.order]], y[y.order]
        outcomes = np.moveaxis(y.task.to_outcomes(scores), 1, -1)
        is_true = y.task.to_outcomes(y.truth)
        rivals = outcomes[~is_true].reshape(len(y) * n_questions, -1, len(X.names))
        leads = outcomes[is_true][:, None] - rivals
        prices = fk.shares(np.repeat(y.weight, n_questions)) / self.nu
        # Few rivals ever matter, so they enter the program as they turn out to be the best.
        self.weights_, is_in = fk.shares(np.ones(len(X.names))), np.zeros(leads.shape[:2], bool)
        while True:
            best = np.arange(len(leads)), (leads @ self.weights_).argmin(axis=1)
            if is_in[best].all():
                return
            is_in[best] = True
            self.weights_ = _solve(leads[is_in], np.nonzero(is_in)[0], prices)


def _solve(leads: np.ndarray, owners: np.ndarray, prices: np.ndarray) -> np.ndarray:
    """The variables are the weights, the margin, and each row's shortfall."""
    n_views, n_rows = leads.shape[1], len(prices)
    shortfalls = sparse.eye_array(n_rows, format="csr")[owners]
    found = optimize.linprog(
        np.concatenate([np.zeros(n_views), [-1], prices]),
        A_ub=sparse.hstack([-leads, np.ones((len(leads), 1)), -shortfalls]),
        b_ub=np.zeros(len(leads)),
        A_eq=[np.arange(n_views + 1 + n_rows) < n_views],
        b_eq=[1],
        bounds=[(0, 1)] * n_views + [(-2, 2)] + [(0, None)] * n_rows,
    )
    return fk.shares(np.maximum(found.x[:n_views], 0))
