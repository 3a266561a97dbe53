"""Match what the user gives for each row (labels, weights, groups) to the rows of ``X``."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from fusionkit.data import arrays
from fusionkit.data.views import Views


def per_row(X: Views, values: Any, what: str) -> np.ndarray:
    """An array with one entry for each row of ``X``, matched by index where both have one."""
    if arrays.is_pandas(values) and X.index is not None:
        # An index of 0, 1, 2, ... may be no more than pandas' default.
        numbered = any(np.array_equal(i, np.arange(len(i))) for i in (X.index, values.index))
        if not numbered or values.index.isin(X.index).all():
            values = arrays.align(values, X.index, what)
    array = values.toarray() if sparse.issparse(values) else np.asarray(values)
    if array.ndim == 0 or len(array) != len(X):
        raise ValueError(
            f"{what} has shape {array.shape}, but X has {len(X)} rows: inconsistent numbers of "
            "samples. Scores go in as (samples, views, classes)."
        )
    return array


def read_sample_weight(X: Views, sample_weight: Any) -> np.ndarray:
    if sample_weight is None:
        return np.ones(len(X))
    given = per_row(X, sample_weight, "sample_weight")
    given = check_array(given, ensure_2d=False, input_name="sample_weight", dtype=float)
    if given.ndim != 1 or given.min() < 0 or not given.any():
        raise ValueError("sample_weight must be one number a row, none negative, not all zero.")
    return given


def read_groups(X: Views, groups: Any) -> np.ndarray | None:
    """Each row's group as a number."""
    if groups is None:
        return None
    return np.unique(per_row(X, groups, "groups").astype(str), return_inverse=True)[1]
