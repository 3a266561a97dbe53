"""All that differs between tasks in a comparison. A new task adds one entry here."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

from fusionkit.comparing.coverage import presence
from fusionkit.comparing.reading import read_rows
from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.interfaces.metric import Metric
from fusionkit.interfaces.strategy import Strategy
from fusionkit.interfaces.task import Task
from fusionkit.model.training import Training
from fusionkit.tasks.classes import comparison as classes
from fusionkit.tasks.classes.estimators import FusionClassifier, ScoreFusion
from fusionkit.tasks.classes.leaks import in_sample_views
from fusionkit.tasks.classes.task import Classification, Multilabel
from fusionkit.tasks.search import comparison as runs
from fusionkit.tasks.search.task import Retrieval
from fusionkit.tasks.values import comparison as values
from fusionkit.tasks.values import leaks as value_leaks
from fusionkit.tasks.values.estimators import FusionRegressor
from fusionkit.tasks.values.task import Regression


def _refused(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError("The task refuses the option that needs this.")


@attrs.frozen(kw_only=True)
class TaskProfile:
    """How the methods of one task are fitted, read and shown."""

    fuser: Callable[..., Any]
    """The estimator that is given scores."""
    trainer: Callable[..., Any] = _refused
    """The estimator that trains a learner on each view."""
    answers: Callable[[Any, np.ndarray], dict[str, np.ndarray]]
    """From a fitted fuser and its ranking scores, each form that a metric may read."""
    fallback: Callable[[Labels], dict[str, np.ndarray]]
    """The same forms for one row that has no view, from the training labels."""
    common_scale: str
    """The form that means the same whichever model gave it."""
    recalibrated: Callable[[], Strategy] | None
    """The strategy that makes the most of one view. None if only a view's order counts."""
    stand_in: str
    """A quick strategy that learns, to refit when there are many views to leave out."""
    in_sample_views: Callable[..., dict[str, str]]
    """The views that look scored on their own training rows, each with the reason."""
    regions: Callable[[Any, Views, dict[str, np.ndarray]], np.ndarray] = _refused
    """From a fuser with ``coverage``, some rows and their answers: the sets or the intervals."""
    no_region: Any = None
    """What fills the region of a row that has no view, so that it holds nothing."""
    share_held: Callable[[np.ndarray, Labels], np.ndarray] = _refused
    """How much of each row's truth its region holds."""
    region_name: str = ""
    common_metric: Callable[[Any], str]
    """From a target, the metric that can be compared across data sets."""
    plots: Mapping[str, str]
    """The report's displays, by their names in ``fusionkit.plots``, with a description of each."""
    wide_plots: Mapping[str, str] = attrs.Factory(dict)
    region_plots: Mapping[str, str] = attrs.Factory(dict)
    """Further displays, for a comparison with ``coverage``."""
    normalizer: Callable[[Any], Any] = lambda choice: choice
    """The normalizer that the user's choice stands for."""
    metric_unit: Callable[[Metric, Labels], float] = lambda metric, y: 1.0
    figure: Callable[[float, float, str], str] = lambda value, typical, sign: f"{value:{sign}.4f}"
    """A value that is no share as text, given a typical one and the format of its sign."""
    by_column: Callable[[Labels, np.ndarray], np.ndarray] = lambda y, scores: np.empty(0)
    """From ranking scores, each class's average precision."""
    hidden_metrics: Callable[[Labels], set[str]] = lambda y: set()
    """The titles that tables leave out unless they are tested."""
    describe_metric: Callable[[str, Any], str] = lambda title, pos_label: title
    """A metric's name in the verdict."""
    strategies: tuple[str, ...] = ("auto", "average")
    """Those that are compared by default."""
    read: Callable[..., Training] = read_rows
    """From the user's X, y, name of the task, and options about the data."""
    refused: tuple[str, ...] = ("lower_is_better",)
    """The options of ``compare`` that have no meaning here."""
    check_cv: Callable[[Any], None] = lambda cv: None
    presence: Callable[[Views], np.ndarray] = presence
    """(rows, views), True where the view has an answer for the row."""
    view_normalizer: str | None = None
    """The normalizer of a single view, if it is not that of the strategies."""
    view_noun: str = "view"
    describe_rows: Callable[[int, Labels], str] = lambda n_rows, y: f"{n_rows:,} held-out rows"


_CLASSES = TaskProfile(
    fuser=ScoreFusion,
    trainer=FusionClassifier,
    answers=classes.answers,
    fallback=classes.class_frequencies,
    common_scale="probabilities",
    recalibrated=classes.Recalibrated,
    stand_in="weighted",
    in_sample_views=in_sample_views,
    regions=lambda model, test, answers: model.sets(answers["probabilities"]),
    no_region=False,
    share_held=classes.share_in_sets,
    region_name="sets",
    common_metric=classes.common_metric,
    plots={
        "PrecisionRecallDisplay": "Precision against recall",
        "RocCurveDisplay": "True against false positives",
        "CalibrationDisplay": "Observed against predicted probability",
    },
    wide_plots={"ClassAPDisplay": "Average precision of each class"},
    by_column=classes.average_precisions,
    hidden_metrics=classes.hidden_metrics,
    describe_metric=classes.describe_metric,
)
_VALUES = TaskProfile(
    fuser=values.fuser,
    trainer=FusionRegressor,
    answers=values.answers,
    fallback=values.mean_target,
    common_scale="scores",
    recalibrated=values.Recalibrated,
    stand_in="weighted",
    in_sample_views=value_leaks.in_sample_views,
    regions=values.intervals,
    no_region=np.nan,
    share_held=values.share_within,
    region_name="intervals",
    common_metric=lambda y: "r2",
    plots={"ResidualDisplay": "Errors against predictions"},
    region_plots={"IntervalDisplay": "Prediction intervals and true values"},
    normalizer=values.normalizer,
    metric_unit=values.metric_unit,
    figure=values.figure,
)
_RUNS = TaskProfile(
    fuser=runs.fuser,
    answers=lambda model, scores: {"scores": scores},
    fallback=runs.not_retrieved,
    common_scale="scores",
    recalibrated=None,
    stand_in="auto",
    in_sample_views=lambda X, y, new=None: {},
    common_metric=lambda y: "ndcg@10",
    plots={"QueryGainDisplay": "Gain over the baseline on each query"},
    strategies=("auto", "rrf", "combsum"),
    read=runs.read,
    refused=(
        *("groups", "time", "sample_weight", "pos_label", "class_weight"),
        *("views", "learner", "missing_values", "coverage", "joint"),
    ),
    check_cv=runs.check_cv,
    # To leave a document out is a run's answer, and is scored like any other.
    presence=lambda X: np.ones((len(X), len(X.names)), bool),
    # Rescaling would change which scores tie in single precision.
    view_normalizer="identity",
    view_noun="run",
    describe_rows=lambda n_rows, y: f"{runs.count_queries(y):,} held-out queries",
)
_PROFILES = {
    Classification.name: _CLASSES,
    Multilabel.name: _CLASSES,
    Regression.name: _VALUES,
    Retrieval.name: _RUNS,
}


def profile_of(task: Task) -> TaskProfile:
    return _PROFILES[task.name]
