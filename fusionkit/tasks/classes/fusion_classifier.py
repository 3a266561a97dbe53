"""The estimator that trains a classifier for each view, and then fuses them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fusionkit.model.upgrades import estimator_from_1
from fusionkit.model.view_learners import ViewLearners
from fusionkit.tasks.classes.classifier import Classifier
from fusionkit.tasks.classes.score_fusion import ScoreFusion


class FusionClassifier(Classifier, ViewLearners):
    """Go from features, distances or kernels to a fused prediction.

    Each view gets a learner. The fuser sees only scores that were held out from it.

    Parameters
    ----------
    strategy
        The fusion method, by name or as an instance.
    learner
        A learner, its name, or any scikit-learn classifier; or a dict of these by view name.
        A classifier that is already fitted is used as it is.
    views
        For one wide table: a dict from view name to its columns. Without it, a DataFrame with
        two levels of column names has a view for each upper name, and any other table is one view.
    cv
        How rows are held out: a number of folds, a splitter that tests each row once, or one that
        chains forwards, such as ``TimeSeriesSplit``. By
        default each learner does what suits it, such as exact leave-one-out.
    metric
        What to fit for: a metric's name, an instance or a function. It steers the choice of views
        and, if it judges decisions, sets the rule that ``predict`` follows.
    max_views
        Keep only this many views. Prediction then needs only ``used_views_``.
    coverage
        For ``predict_set``: the share of the rows whose set should hold the true class.
    pos_label
        Which of two classes the metric is about. By default 1 or True, or else the rarer.
    class_weight
        ``"balanced"``, or a dict from label to weight.
    n_jobs
        joblib workers for the views. With None, the numerical kernels still use every core.

    Attributes
    ----------
    classes_, view_names_
        The names along the class and view axes of every result.
    learners_
        The fitted learner of each view.
    held_out_scores_
        (samples, views, classes): what the fuser learned from.
    fusion_
        The fitted :class:`ScoreFusion`.
    unlabeled_scores_, unlabeled_proba_
        The ranking scores and the probabilities of the rows given as ``unlabeled=``.
    """

    saved_as = "fusion-classifier"
    state_version = 2
    upgrade_from_1 = staticmethod(estimator_from_1)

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
        pos_label: Any = None,
        class_weight: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.strategy = strategy
        self.learner = learner
        self.views = views
        self.cv = cv
        self.metric = metric
        self.max_views = max_views
        self.coverage = coverage
        self.pos_label = pos_label
        self.class_weight = class_weight
        self.n_jobs = n_jobs

    def _new_fuser(self) -> ScoreFusion:
        return ScoreFusion(
            self.strategy, normalizer="identity", max_views=self.max_views, coverage=self.coverage
        )
