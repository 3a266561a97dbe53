"""The estimator that trains a regressor for each view, and then fuses them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from scipy import sparse
from sklearn.utils.validation import check_array, validate_data

from fusionkit.data import frames
from fusionkit.data.views import Views
from fusionkit.model.view_learners import ViewLearners
from fusionkit.tasks.values.regression_fusion import RegressionFusion
from fusionkit.tasks.values.regressor import Regressor


class FusionRegressor(Regressor, ViewLearners):
    """Go from features, distances or kernels to a fused number.

    Each view gets a learner. The fuser sees only predictions that were held out from it.

    Parameters
    ----------
    strategy
        The fusion method, by name or as an instance.
    learner
        A learner, its name, or any scikit-learn regressor; or a dict of these by view name.
    views, cv, n_jobs
        As in :class:`FusionClassifier`.
    metric, max_views, coverage
        As in :class:`RegressionFusion`.

    Attributes
    ----------
    learners_
        The fitted learner of each used view.
    held_out_scores_
        (samples, views, outputs): what the fuser learned from.
    fusion_
        The fitted :class:`RegressionFusion`.
    """

    saved_as = "fusion-regressor"
    state_version = 1

    def __init__(
        self,
        strategy: Any = "auto",
        learner: Any = "kernel-ridge",
        *,
        views: Mapping[str, Any] | None = None,
        cv: Any = None,
        metric: Any = None,
        max_views: int | None = None,
        coverage: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.strategy = strategy
        self.learner = learner
        self.views = views
        self.cv = cv
        self.metric = metric
        self.max_views = max_views
        self.coverage = coverage
        self.n_jobs = n_jobs

    def _views(self, X: Any) -> Views:
        """A bare array gets scikit-learn's own checks and messages."""
        is_bare = sparse.issparse(X) or not (isinstance(X, Views | Mapping) or frames.is_table(X))
        if is_bare and self.views is None:
            options = {"accept_sparse": "csr", "dtype": None, "ensure_all_finite": False}
            if self.__sklearn_is_fitted__():
                X = validate_data(self, X, reset=False, ensure_min_samples=0, **options)
            else:
                X = check_array(X, ensure_min_samples=2, **options)
        return super()._views(X)

    @property
    def n_features_in_(self) -> int:
        """The number of columns, in all the views of features that the model needs."""
        return sum(self.layout_.widths.values())

    def _new_fuser(self) -> RegressionFusion:
        return RegressionFusion(self.strategy, max_views=self.max_views, coverage=self.coverage)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.input_tags.sparse = tags.input_tags.string = True
        return tags
