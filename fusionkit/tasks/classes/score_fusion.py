"""The estimator that fuses scores."""

from __future__ import annotations

from typing import Any

from fusionkit.data.labels import Labels
from fusionkit.data.sampling import sample_rows
from fusionkit.data.views import Views
from fusionkit.model.fuser import Fuser
from fusionkit.model.upgrades import estimator_from_1
from fusionkit.optimize.calibration import Link
from fusionkit.tasks.classes.classifier import Classifier

_UNLABELED_LINK_ROWS = 1_000
"""Without labels, a link only standardises the fused scores."""


class ScoreFusion(Classifier, Fuser):
    """Fuse several classifiers' scores into one prediction.

    The scores that it learns from must be held out: not from rows their classifier trained on.

    Parameters
    ----------
    strategy
        The fusion method, by name or as an instance.
    normalizer
        What brings each view's raw scores to a common scale.
    metric
        What to fit for: a metric's name, an instance or a function. It steers the choice of views
        and, if it judges decisions, sets the rule that ``predict`` follows.
    max_views
        Keep only this many views. Prediction then needs only ``used_views_``.
    coverage
        For ``predict_set``: the share of the rows whose set should hold the true class.
    pos_label
        Which of two classes the metric is about. By default 1 or True, or else the rarer.
    cv
        How rows are held out for the decision rule and the sets. By default, five folds.
    class_weight
        ``"balanced"``, or a dict from label to weight.
    missing_values
        A number, or several, that a view gives when it has no score. NaN always means that.
    n_jobs
        joblib workers for a strategy's independent parts and for chunks of predictions. With
        None, the numerical kernels still use every core.

    Attributes
    ----------
    classes_, view_names_
        The names along the class and view axes of every result.
    strategy_, normalizer_
        The fitted components.
    unlabeled_scores_, unlabeled_proba_
        The ranking scores and the probabilities of the rows given as ``unlabeled=``.
    """

    saved_as = "score-fusion"
    state_version = 2
    upgrade_from_1 = staticmethod(estimator_from_1)

    def __init__(
        self,
        strategy: Any = "auto",
        *,
        normalizer: Any = "auto",
        metric: Any = None,
        max_views: int | None = None,
        coverage: float | None = None,
        pos_label: Any = None,
        cv: Any = None,
        class_weight: Any = None,
        missing_values: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.strategy = strategy
        self.normalizer = normalizer
        self.metric = metric
        self.max_views = max_views
        self.coverage = coverage
        self.pos_label = pos_label
        self.cv = cv
        self.class_weight = class_weight
        self.missing_values = missing_values
        self.n_jobs = n_jobs

    def _fit_link(self, X: Views, y: Labels | None) -> Link | None:
        bounded = self.normalizer_.bounded or self.strategy_.needs_probabilities
        if self.strategy_.gives_probabilities and bounded:
            return None
        if y is None:
            some = X[sample_rows(X.scores, _UNLABELED_LINK_ROWS)]
            return Link.fit_increasing(self.strategy_.fuse(some), None)
        return Link.fit_increasing(*self.strategy_.calibration_scores(X, y))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # scikit-learn's tags describe two-dimensional input, which here means two classes.
        tags.classifier_tags.multi_class = False
        tags.input_tags.three_d_array = True
        return tags
