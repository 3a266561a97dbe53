"""The estimator that fuses predicted numbers."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np

from fusionkit.data.folds import with_weight
from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.model.fuser import Fuser
from fusionkit.optimize.robust import median_of_rows, weighted_quantile
from fusionkit.tasks.values.regressor import Regressor

_OFFSET_ROWS = 5_000
"""Enough for each view's median error."""
_SHIFT_ROWS = 50_000
"""Enough for a quantile far out in the tail."""


class RegressionFusion(Regressor, Fuser):
    """Fuse several regressors' or forecasters' predictions into one.

    ``X`` is (samples, views), (samples, views, outputs) or a :class:`Views`. The predictions that
    it learns from must be held out: not for rows that their model trained on.

    Parameters
    ----------
    strategy
        The fusion method, by name or as an instance.
    metric
        What to fit for: a metric's name, an instance or a function. By default the squared error.
    max_views
        Keep only this many views. Prediction then needs only ``used_views_``.
    coverage
        For ``predict_interval``: the share of the rows whose interval should hold the true value.
    cv
        How rows are held out for the intervals and for a quantile. By default five folds, or with
        ``time=`` in ``fit``, five steps forwards.
    missing_values
        A number, or several, that a view gives when it has no prediction. NaN always means that.
    n_jobs
        joblib workers for held-out fits and for chunks of predictions.

    Attributes
    ----------
    view_names_, used_views_
        All the views, and those that prediction needs.
    strategy_
        The fitted strategy.
    """

    saved_as = "regression-fusion"
    state_version = 1
    normalizer = "identity"

    offsets_: Annotated[np.ndarray, "used views", "outputs"] | None = None
    """Each view's median error, which a strategy that learns expects of it in a gap too."""
    shift_: Annotated[np.ndarray, "outputs"] | None = None
    """What moves the strategy's result to the quantile that the metric asks for."""

    def __init__(
        self,
        strategy: Any = "auto",
        *,
        metric: Any = None,
        max_views: int | None = None,
        coverage: float | None = None,
        cv: Any = None,
        missing_values: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.strategy = strategy
        self.metric = metric
        self.max_views = max_views
        self.coverage = coverage
        self.cv = cv
        self.missing_values = missing_values
        self.n_jobs = n_jobs

    def _fit_components(self, given: Views, y: Labels | None, unlabeled: Views | None) -> None:
        strategy = self.part("strategy").for_task(self.task_)
        if y is not None and strategy.needs_labels and not strategy.handles_missing:
            rows, some = y.sample(_OFFSET_ROWS)
            errors = self._used(given).scores[rows] - some.truth[:, None]
            self.offsets_ = median_of_rows(errors)
        super()._fit_components(given, y, unlabeled)

    def _learn(self, X: Views, y: Labels | None, unlabeled: Views | None) -> None:
        super()._learn(X, y, unlabeled)
        if y is not None and self._is_shifted(y) and self.shift_ is None:  # No row was held out.
            counted = np.flatnonzero(self.can_answer(X) & (y.weight > 0))
            rows, y = y[counted].sample(_SHIFT_ROWS)
            self._fit_shift(y, self.strategy_.fuse(self._normalized(X[counted[rows]])[0]))

    def _is_shifted(self, y: Labels) -> bool:
        """Strategies fit the middle of the target. Any other quantile is reached by a shift."""
        return not self._is_inner and _quantile(y) not in (None, 0.5)

    def _needs_held_out(self, y: Labels) -> bool:
        # A strategy that learns errs too little on its own rows.
        is_for_shift = self._is_shifted(y) and self.part("strategy").for_task(y.task).needs_labels
        return (is_for_shift and _can_be_split(y)) or super()._needs_held_out(y)

    def _fit_on_held_out(self, X: Views, y: Labels, predictions: np.ndarray) -> None:
        if self._is_shifted(y):
            predictions = predictions + self._fit_shift(y, predictions)
        super()._fit_on_held_out(X, y, predictions)

    def _fit_shift(self, y: Labels, predictions: np.ndarray) -> np.ndarray:
        residuals, level = (y.truth - predictions).T, _quantile(y)
        self.shift_ = np.array([weighted_quantile(one, y.weight, level) for one in residuals])
        if self.unlabeled_scores_ is not None:
            self.unlabeled_scores_ = self.unlabeled_proba_ = self.unlabeled_scores_ + self.shift_
        return self.shift_

    def _scores(self, X: Views) -> np.ndarray:
        scores = super()._scores(X)
        return scores if self.shift_ is None else scores + self.shift_

    def _stand_ins(self, scores: np.ndarray) -> np.ndarray:
        offsets = 0.0 if self.offsets_ is None else self.offsets_
        return super()._stand_ins(scores - offsets) + offsets

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        # scikit-learn's test of skill gives features, which are no predictions of the target.
        tags.regressor_tags.poor_score = True
        return tags


def _quantile(y: Labels) -> Any:
    return None if y.metric is None else y.metric.task_settings.get("quantile")


def _can_be_split(y: Labels) -> bool:
    return bool(y.units.any() and with_weight(y.splits(), y))
