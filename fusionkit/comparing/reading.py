"""Read the rows given to a comparison: whether they are scores or features, and for which task."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from fusionkit.data import frames
from fusionkit.data.views import Views
from fusionkit.data.wide import split_columns
from fusionkit.interfaces.task import MANY_VALUES, Task, task_of
from fusionkit.model.training import Training, read_training


def read_rows(
    X: Any, y: Any, task: str | None, views: Any = None, learner: Any = None, **options: Any
) -> Training:
    X = _read_views(X, views, learner)
    return read_training(_read_task(X, y, task), X, y, **options)


def _read_task(X: Views, y: Any, name: str | None) -> Task:
    """The task called ``name``, or else the one that the target leaves no doubt about."""
    task = task_of(y, name)
    if name is None and task.is_exclusive and X.scores is not None and X.scores.ndim == 2:
        target = np.asarray(y)
        n_distinct = len(np.unique(target)) if target.dtype.kind in "iuf" else 0
        if n_distinct > max(MANY_VALUES, len(X.names)):
            raise ValueError(
                f"y holds {n_distinct:,} different whole numbers, and each view gives one number "
                "a row. If they are amounts, pass task='regression'. If they are classes, pass "
                "task='classification', with a score for each class."
            )
    return task


def _read_views(X: Any, views: Mapping[str, Any] | None, learner: Any) -> Views:
    if views is not None and isinstance(X, Views | Mapping):
        raise ValueError("views= divides one wide table, and X is already divided into views.")
    has_features = views is not None or learner is not None or _has_unlike_columns(X)
    return split_columns(X, views) if has_features else Views.of(X)


def _has_unlike_columns(X: Any) -> bool:
    """Under two levels of names, scores have the same lower names in every view."""
    if not (frames.is_pandas(X) and X.ndim == 2 and X.columns.nlevels == 2):
        return False
    return len({frozenset(X[view].columns) for view in X.columns.unique(0)}) > 1
