"""Which task a target poses."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from fusionkit.errors import unknown
from fusionkit.interfaces.task import Task
from fusionkit.tasks.classes.classification import Classification, task_of_classes
from fusionkit.tasks.classes.multilabel import Multilabel
from fusionkit.tasks.search.task import Retrieval
from fusionkit.tasks.values.task import Regression

MANY_VALUES = 20
"""More different whole numbers than this are more often amounts than classes."""


def task_of(y: Any, name: str | None = None) -> Task:
    """The task called ``name``.

    By default, qrels are a search, fractions are a regression, and all else is classes.
    """
    if name == Retrieval.name or (name is None and _are_qrels(y)):
        return Retrieval()
    if name is None:
        name = Regression.name if _has_fractions(y) else Classification.name
    if name == Regression.name:
        return Regression(is_flat=y is None or np.asarray(y).ndim < 2)
    if name in (Classification.name, Multilabel.name):
        return task_of_classes(y)
    known = [task.name for task in (Classification, Multilabel, Regression, Retrieval)]
    raise ValueError(unknown("task", name, known))


def _are_qrels(y: Any) -> bool:
    return isinstance(y, Mapping) and all(isinstance(one, Mapping) for one in y.values())


def _has_fractions(y: Any) -> bool:
    values = np.asarray(y.data if sparse.issparse(y) else y)
    return values.dtype.kind == "f" and bool((np.abs(values - np.rint(values)) > 0).any())
