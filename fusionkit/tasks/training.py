"""Read what a user gives to ``fit``, once, into what components learn from."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from fusionkit.data.labels import Labels
from fusionkit.data.layout import Layout
from fusionkit.data.views import Views
from fusionkit.runtime.memory import require_memory
from fusionkit.tasks.base import Task
from fusionkit.tasks.column_order import warn_if_columns_seem_misplaced

_BYTES_A_SCORE = 24
"""Fitting holds about three float64 copies: arranged, normalised, and on the additive scale."""


@attrs.frozen(eq=False)
class Training:
    """Rows and labels whose columns are in the order of ``classes``."""

    task: Task
    X: Views
    y: Labels | None
    classes: np.ndarray
    layout: Layout
    """How the rows were given, which is how new ones must come."""

    @classmethod
    def of(cls, X: Views, y: Labels) -> Training:
        """From rows that are already in order."""
        return cls(y.task, X, y, y.classes, Layout.of(X))


def read_training(
    task: Task,
    X: Views,
    y: Any,
    sample_weight: Any = None,
    class_weight: Any = None,
    groups: Any = None,
) -> Training:
    if X.scores is not None:
        require_memory(
            _BYTES_A_SCORE * X.scores.size,
            f"Fitting on scores of shape {X.scores.shape}",
            "Fit on a sample of the rows; prediction streams over any number.",
        )
    labels = None if y is None else task.read(X, y, sample_weight, class_weight, groups)
    if labels is not None:
        names = labels.classes
    else:
        names = np.arange(X.n_classes or 0) if X.classes is None else np.asarray(X.classes)
    columns = task.columns(X, names)
    given = X.classes if X.classes is not None or labels is None else names
    layout = Layout.of(X, None if given is None or X.scores is None else list(given), columns)
    if labels is not None and X.classes is None and np.ndim(X.scores) == 3:
        warn_if_columns_seem_misplaced(X.scores, labels)
    if columns.order is not None:
        names = names[columns.order]
        labels = None if labels is None else labels.columns(columns.order)
    return Training(task, columns.arrange(X), labels, names, layout)
