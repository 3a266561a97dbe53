"""Predictions for the training rows from models that have not seen them."""

from __future__ import annotations

import copy
from typing import Any

import attrs
import numpy as np

from fusionkit.data.labels import Labels, Split
from fusionkit.data.views import Views
from fusionkit.interfaces.learner import Learner
from fusionkit.model.training import Training
from fusionkit.runtime.workers import map_jobs

_ROWS_A_CATEGORY = 10
"""With this many equal rows on average, a view is one of categories."""
_LEAST_OF_A_CLASS = 10
"""A learner that holds rows out for itself then has two in each of five folds."""
_ENOUGH_ROWS = 20_000
"""These fix a threshold or a quantile well, so large data needs fewer splits."""


def fused_held_out(
    unfitted: Any, X: Views, y: Labels, splits: list[Split]
) -> tuple[np.ndarray, np.ndarray]:
    """Some row numbers, and for each the prediction of a copy of an estimator."""
    n_tested = np.cumsum([len(test) for _, test in splits[::-1]])
    splits = splits[::-1][: 1 + np.searchsorted(n_tested, _ENOUGH_ROWS)]
    jobs = ((copy.deepcopy(unfitted), X[train], y[train], X[test]) for train, test in splits)
    answered, predictions = zip(*map_jobs(_fit_and_answer, jobs))
    rows = np.concatenate([test[has] for (_, test), has in zip(splits, answered)])
    return rows, np.concatenate(predictions)


def _fit_and_answer(model: Any, X: Views, y: Labels, new: Views) -> tuple[np.ndarray, np.ndarray]:
    if model.part("strategy").batch_only:
        return np.ones(len(new), bool), model.fit_training(Training.of(X, y), new).unlabeled_proba_
    has = model.fit_training(Training.of(X, y)).can_answer(new)
    return has, model.to_probabilities(model.ranking_scores(new[has]))


def learner_held_out(
    learner: Learner, X: Views, y: Labels, splits: list[Split] | None
) -> np.ndarray:
    """Fit a learner, and score each row without it: in its own way, or by the given splits.

    A row that no split tests gets NaN.
    """
    if splits is None:
        cells = np.unique(X.row_keys(), return_inverse=True)[1]
        if cells.max() + 1 == len(y) or not y.units.any():
            return learner.fit_held_out(X, y)
        fold = y.fold_numbers(y.n_folds)
        is_of_categories = len(y) >= _ROWS_A_CATEGORY * (cells.max() + 1)
        splits = _half_splits(fold) if is_of_categories else []
        if not (splits and all(_is_enough(y, train) for train, _ in splits)):
            return learner.fit_held_out(X, _with_equal_rows_in_folds(cells, fold, y))
    scores = np.full(y.truth.shape, np.nan)
    for train, test in splits:
        if len(train) > 1 and len(test):
            scores[test] = copy.deepcopy(learner).fit(X[train], y[train]).predict(X[test])
    learner.fit(X, y)
    return scores


def _with_equal_rows_in_folds(cells: np.ndarray, fold: np.ndarray, y: Labels) -> Labels:
    """Hold out the rows that are equal in this view a fold at a time.

    Left out one by one, their scores would differ only by their own labels, and give these away.
    """
    return attrs.evolve(y, copies=cells * y.n_folds + fold)


def _half_splits(fold: np.ndarray) -> list[Split]:
    """Score each fold by half of the others, in a view of categories.

    Scored by all the others, a fold would fall below its category's mean just where its own labels
    lie above it, and the fuser would learn to read them from that.
    """
    n_folds = fold.max() + 1
    lags = (fold - np.arange(n_folds)[:, None]) % n_folds
    return [
        (np.flatnonzero((lag > 0) & (lag <= n_folds // 2)), np.flatnonzero(lag == 0))
        for lag in lags
    ]


def _is_enough(y: Labels, rows: np.ndarray) -> bool:
    """Whether any learner can be fitted on these rows, though it may split them again."""
    sizes = np.bincount(y.codes[rows], minlength=y.codes.max() + 1)[np.unique(y.codes)]
    return bool(sizes.min() >= _LEAST_OF_A_CLASS and y[rows].units.any())
