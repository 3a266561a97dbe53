"""All that differs between tasks in a comparison. A new task adds one entry here."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.estimators.fusion_classifier import FusionClassifier
from fusionkit.estimators.score_fusion import ScoreFusion
from fusionkit.evaluation import classes
from fusionkit.evaluation.leaks import in_sample_views
from fusionkit.interfaces.strategy import Strategy
from fusionkit.tasks.base import Task
from fusionkit.tasks.classification import Classification, task_of_classes
from fusionkit.tasks.multilabel import Multilabel


@attrs.frozen(kw_only=True)
class TaskProfile:
    """How the methods of one task are fitted, read and shown."""

    fuser: Callable[..., Any]
    """The estimator that is given scores."""
    trainer: Callable[..., Any]
    """The estimator that trains a learner on each view."""
    answers: Callable[[Any, np.ndarray], dict[str, np.ndarray]]
    """From a fitted fuser and its ranking scores, each form that a metric may read."""
    fallback: Callable[[Labels], dict[str, np.ndarray]]
    """The same forms for one row that has no view, from the training labels."""
    common_scale: str
    """The form that means the same whichever model gave it."""
    recalibrated: Callable[[], Strategy]
    """The strategy that makes the most of one view."""
    stand_in: str
    """A quick strategy that learns, to refit when there are many views to leave out."""
    in_sample_views: Callable[[Views, Labels], dict[str, str]]
    """The views that look scored on their own training rows, each with the reason."""
    plots: Mapping[str, str]
    """The report's displays, by their names in ``fusionkit.plots``, with a description of each."""
    wide_plots: Mapping[str, str] = attrs.Factory(dict)
    by_column: Callable[[Labels, np.ndarray], np.ndarray] = lambda y, scores: np.empty(0)
    """From ranking scores, each class's average precision."""
    hidden_metrics: Callable[[Labels], set[str]] = lambda y: set()
    """The titles that tables leave out unless they are tested."""
    describe_metric: Callable[[str, Any], str] = lambda title, pos_label: title
    """A metric's name in the verdict."""


_CLASSES = TaskProfile(
    fuser=ScoreFusion,
    trainer=FusionClassifier,
    answers=classes.answers,
    fallback=classes.class_frequencies,
    common_scale="probabilities",
    recalibrated=classes.Recalibrated,
    stand_in="weighted",
    in_sample_views=in_sample_views,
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
_PROFILES = {Classification.name: _CLASSES, Multilabel.name: _CLASSES}


def task_of(y: Any) -> Task:
    """The task that a target poses."""
    return task_of_classes(y)


def profile_of(task: Task) -> TaskProfile:
    return _PROFILES[task.name]
