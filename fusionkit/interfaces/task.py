"""What every task must say about itself."""

from __future__ import annotations

import abc
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import attrs
import numpy as np

from fusionkit.data.columns import Columns
from fusionkit.data.copies import find_copies
from fusionkit.data.labels import Labels
from fusionkit.data.rows import read_groups, read_sample_weight, read_time
from fusionkit.data.sampling import row_keys
from fusionkit.data.views import Views
from fusionkit.optimize.decision import measure
from fusionkit.runtime.state import Record

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""From (columns, rows) fused values on the additive scale, to a summed loss and its gradient.

Columns come first because sums across a few long rows are much faster than along short ones.
"""

_DIGITS = 12
"""Metrics that agree in this many significant digits are tied."""


class Task(Record, abc.ABC):
    """What a target is, on which scale the views add up, and how a result is judged.

    A component finds the task that it was fitted for in ``self.task_``, and lists the names of
    those that it serves in ``tasks``.
    """

    kind: ClassVar[str] = "task"
    name: ClassVar[str]
    served_by: ClassVar[tuple[str, ...]] = ()
    """The tasks whose components also serve this one."""
    defaults: ClassVar[Mapping[str, str]] = {}
    """By role, the registered component that does that job here, as in ``{"loss": "huber"}``."""
    extensions: ClassVar[Mapping[str, Any]] = {}
    """By role, what replaces the core's own ``estimator``, ``files``, ``comparison`` or
    ``fixtures``. A string ``"module:name"`` is imported on first use."""

    is_multilabel: ClassVar[bool] = False
    predicts_probabilities: ClassVar[bool] = False
    averages_views: ClassVar[bool] = False
    """Whether the views' weights must sum to 1. Otherwise their evidence may add up to more."""
    is_exclusive: ClassVar[bool] = False
    """Whether the columns compete, so that only the differences within a row matter."""
    by_query: ClassVar[bool] = False
    """Whether rows are ranked within their group, and a missing score means not retrieved."""
    metric_names: ClassVar[Mapping[str, str]] = {}
    """The registered metrics that some common names stand for in this task."""

    def extension(self, role: str, default: Any = None) -> Any:
        """What :attr:`extensions` names for ``role``, or else ``default``."""
        found = self.extensions.get(role, default)
        return pkgutil.resolve_name(found) if isinstance(found, str) else found

    def read(
        self,
        X: Views,
        y: Any,
        sample_weight: Any = None,
        class_weight: Any = None,
        groups: Any = None,
        time: Any = None,
        pos_label: Any = None,
    ) -> Labels:
        """The user's target as :class:`Labels`, with a column for each of ``X``'s, in its order."""
        truth, names = self.encode(X, y)
        weight, by_class = read_sample_weight(X, sample_weight), None
        if class_weight is not None:
            by_class = self.class_weights(class_weight, truth, names)
            weight = weight * by_class
        # Weights count rows. Fractions of a total would make the data look smaller than it is.
        weight = weight / min(1.0, weight[weight > 0].mean())
        matrices = X.matrices()
        keys = row_keys(*matrices)
        labels = Labels(
            truth,
            weight,
            keys,
            names,
            self,
            groups=read_groups(X, groups),
            copies=find_copies(keys, matrices, truth, self.strata(truth)),
            time=read_time(X, time),
            class_weight=by_class,
            positive_column=self.positive_column(truth, names, pos_label),
        )
        _refuse_groups_across_time(labels)
        self.check(labels)
        return labels

    def positive_column(self, truth: np.ndarray, names: np.ndarray, pos_label: Any) -> int | None:
        """Of two classes, the one that metrics such as AP are about."""
        if pos_label is not None:
            raise ValueError("pos_label is only for a target with one of two classes in each row.")
        return None

    @abc.abstractmethod
    def encode(self, X: Views, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """The (rows, columns) truth, and the name of each column."""

    @abc.abstractmethod
    def column_names(self, X: Views) -> np.ndarray:
        """The name of each column, where there is no target to take them from."""

    @abc.abstractmethod
    def to_target(self, truth: np.ndarray) -> np.ndarray:
        """The truth in the shape that scikit-learn's splitters and metrics take."""

    def class_weights(self, class_weight: Any, truth: np.ndarray, names: np.ndarray) -> np.ndarray:
        """Each row's weight under ``class_weight``."""
        raise ValueError(f"The task {self.name} has no classes to weight.")

    def prepare(self, X: Views, y: Labels) -> Labels:
        """The labels with this task made ready for these views, if it depends on them."""
        return y

    def check(self, y: Labels) -> None:
        """Raise an error if nothing can be learned from these labels."""

    def check_reading(self, X: Views, y: Labels) -> None:
        """Raise an error if the labels show that the arranged scores were misread."""

    def columns(self, X: Views, names: np.ndarray) -> Columns:
        """How to arrange scores whose columns have these names."""
        return Columns()

    @abc.abstractmethod
    def metrics(self, y: Labels) -> list[str]:
        """The names of the metrics that a comparison shows. The first is the default."""

    @abc.abstractmethod
    def strata(self, truth: np.ndarray) -> np.ndarray:
        """A small number for each row. Folds and samples keep each number's share."""

    def to_additive(self, scores: np.ndarray) -> np.ndarray:
        """(..., columns) normalised scores, on the scale where a weighted sum makes sense."""
        return scores

    def from_additive(self, values: np.ndarray) -> np.ndarray:
        """The link back from that scale."""
        return values

    def contrasts(self, y: Labels) -> list[tuple[Any, np.ndarray, float]]:
        """What a :class:`Loss` compares: sets of rows, each with its positives and its weight."""
        return [(slice(None), y.positive, y.weight.sum())]

    def answered(self, scores: np.ndarray, lacks: np.ndarray, y: Labels) -> tuple[Any, Labels]:
        """One view's scores and labels as it is judged on them, given the rows that it lacks."""
        return (scores[~lacks], y[~lacks]) if lacks.any() else (scores, y)

    def rows_to_fit(self, has_score: np.ndarray) -> np.ndarray | slice:
        """The rows to learn from, given those that have a score in any of the views in use."""
        return has_score

    def squashed(self, scores: np.ndarray) -> np.ndarray:
        """Unbounded scores, brought within the range that :meth:`to_additive` takes."""
        return scores

    def bounded(self, scores: np.ndarray) -> np.ndarray:
        """Training scores, squashed if they leave that range."""
        return scores

    def as_predictions(self, scores: np.ndarray) -> np.ndarray:
        """Fused scores as the task's predictions; for classes, scaled to sum to 1."""
        return scores

    def from_estimates(self, estimates: np.ndarray, sharpness: float) -> np.ndarray:
        """Least-squares estimates of the truth, as predictions."""
        return estimates

    def doubted(self, means: np.ndarray, doubt: float) -> np.ndarray:
        """Means of some rows' truth, as predictions that rule nothing out."""
        return means

    def residuals(self, predictions: np.ndarray, y: Labels) -> np.ndarray:
        """The downhill slope of the loss in each fused value, for a row of weight 1."""
        return y.truth - predictions

    def expert_target(self, base: np.ndarray, y: Labels) -> Labels:
        """What an expert should learn, to improve on the predictions ``base``."""
        return y

    def with_expert(self, base: np.ndarray, expert: np.ndarray) -> np.ndarray:
        """The prediction that such an expert's output stands for."""
        return expert


class RowTask(Task):
    """A task whose loss is a sum over the rows, which is what the pool and the gate fit."""

    error_name: ClassVar[str]
    """What :meth:`error` measures."""

    @abc.abstractmethod
    def error(self, predictions: np.ndarray, y: Labels) -> float:
        """The task's own measure of (rows, columns) predictions. Lower is better."""

    def metric_cost(self, scores: np.ndarray, y: Labels) -> float:
        """The metric of ``y`` for some fused scores, turned so that lower is better."""
        cost = -y.metric.sign * measure(y.metric, y, self.as_predictions(scores))
        return np.inf if np.isnan(cost) else float(f"{cost:.{_DIGITS}g}")

    def view_cost(self, scores: np.ndarray, y: Labels) -> float:
        """What the best single view has least of: by default the metric, or else the error."""
        return self.error(scores, y) if y.metric is None else self.metric_cost(scores, y)

    @abc.abstractmethod
    def row_errors(self, scores: np.ndarray, y: Labels) -> np.ndarray:
        """(rows, views): each view's squared error, damped so that no one row decides a mean."""

    @abc.abstractmethod
    def curvature(self, predictions: np.ndarray) -> np.ndarray:
        """The second derivative of the loss in each fused value."""

    @abc.abstractmethod
    def skill(self, scores: np.ndarray, y: Labels) -> np.ndarray:
        """(rows, views): how well each view did on each labelled row. Higher is better."""

    @abc.abstractmethod
    def loss(self, y: Labels) -> Objective:
        """The task's own loss on the additive scale, summed over the weighted rows."""


def _refuse_groups_across_time(y: Labels) -> None:
    if y.time is None or y.groups is None:
        return
    if y.units.max() < min(y.n_folds, attrs.evolve(y, groups=None).units.max()):
        raise ValueError(
            "The groups overlap in time, so too few splits both look forwards and keep each group "
            "whole. Give only the times to predict later rows of these groups, or only the groups "
            "to predict new ones."
        )
