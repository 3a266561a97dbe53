"""Extremely randomised trees (Geurts et al., 2006), whose held-out scores come free."""

from __future__ import annotations

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.learners.smoothing import count_outcomes, smoothed
from fusionkit_plugins.learners.trees import Trees
from fusionkit_plugins.upgrades.learners import forest_from_1

_N_FOLDS = 16
"""A tree learns from a random half of these, and its twin from the other half."""
_MOST_ROWS = 1_500
"""For one tree. Other trees see other rows."""
_N_LANDMARKS = 64
_PSEUDOCOUNT = 0.002
"""The share of the result that every outcome gets, so that none is ruled out."""
_WALK_ROWS = 512
"""Their nodes in all the trees stay in a core's cache."""


@fk.component
class Forest(fk.Learner):
    """The mean of many small trees with random splits. It is quick, and suits few columns.

    A row's held-out score comes from the trees that saw neither it nor its group. A view that is
    not a dense matrix of numbers is read as the distances to 64 of its rows.

    Parameters
    ----------
    n_pairs
        The number of pairs of trees. The two of a pair share the rows out between them.
    """

    tasks = ("classification", "multilabel", "regression")

    n_pairs: int = attrs.field(default=16, validator=attrs.validators.ge(1))

    trees_: Trees
    landmarks_: fk.Points | None
    pseudocount_: float
    n_outcomes_: int

    records = (Trees,)
    state_version = 2
    upgrade_from_1 = staticmethod(forest_from_1)

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        self.fit_held_out(X, y)

    def fit_held_out(self, X: fk.Views, y: fk.Labels) -> np.ndarray:
        self.task_, self.landmarks_, shuffled = y.task, None, np.argsort(y.keys)
        is_dense = [isinstance(X.features.get(name), np.ndarray) for name in X.feature_views]
        if not all(is_dense) or any(M.dtype.kind not in "fiub" for M in X.features.values()):
            self.landmarks_ = fk.Points.of(X)[shuffled[:_N_LANDMARKS]].kept()
        values, fold, random = self._columns(X), y.fold_numbers(_N_FOLDS), np.random.default_rng(0)
        halves = np.tile(np.arange(fold.max() + 1) % 2 == 0, (self.n_pairs, 1))
        halves = random.permuted(halves, axis=1)
        sees_fold = np.vstack([halves, ~halves])
        samples = [shuffled.compress(seen) for seen in sees_fold.take(fold[shuffled], axis=1)]
        samples = [np.roll(rows, random.integers(len(rows)))[:_MOST_ROWS] for rows in samples]
        self.trees_ = Trees.grow(values, y, samples)
        self.pseudocount_, self.n_outcomes_ = _PSEUDOCOUNT, count_outcomes(y)
        return self._mean(values, ~sees_fold.take(fold, axis=1)[:, :, None])

    def predict(self, X: fk.Views) -> np.ndarray:
        return self._mean(self._columns(X))

    def _mean(self, values: np.ndarray, is_counted: np.ndarray | None = None) -> np.ndarray:
        """Over all trees, or those that (trees, rows, 1) ``is_counted`` marks."""

        def for_block(rows: slice) -> np.ndarray:
            where = True if is_counted is None else is_counted[:, rows]
            return self.trees_.leaves(values[rows]).mean(axis=0, where=where)

        means = np.concatenate(fk.map_blocks(for_block, len(values), _WALK_ROWS))
        return smoothed(means, self.pseudocount_, self.n_outcomes_)

    def _columns(self, X: fk.Views) -> np.ndarray:
        if self.landmarks_ is None:
            return np.hstack(X.matrices(), dtype=float)
        return self.landmarks_.locate(X).distances(self.landmarks_)
