"""Match what the user gives for each row (labels, weights, groups) to the rows of ``X``."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from fusionkit.data import arrays, tables
from fusionkit.data.views import Views


def per_row(X: Views, values: Any, what: str) -> np.ndarray:
    """An array with one entry for each row of ``X``, matched by index where both have one."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"{what} has masked entries. Leave those rows out.")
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
    given = per_row(X, groups, "groups")
    if given.dtype.kind in "biuU" and given.ndim == 1:
        return np.unique(given, return_inverse=True)[1]
    columns = tables.to_columns(given.astype(object))
    if any(tables.is_missing(column).any() for column in columns):
        raise ValueError("groups has missing values. Every row needs a group.")
    codes = [np.unique(column, return_inverse=True)[1] for column in columns]
    return np.unique(np.column_stack(codes), axis=0, return_inverse=True)[1].ravel()


def read_time(X: Views, time: Any) -> np.ndarray | None:
    """Each row's place among the distinct times."""
    if time is None:
        return None
    given = time if tables.is_table(time) else np.asarray(time)
    if not tables.is_table(given) and given.dtype.kind == "O":
        given = np.array(given.tolist(), "datetime64[us]" if hasattr(given[0], "year") else None)
    if tables.is_table(given):
        per_row(X, given, "time")
        (given,) = tables.to_columns(arrays.align(given, X.index, "time"))
    given = per_row(X, given, "time")
    if given.dtype.kind not in "iufMm" or (given != given).any():
        raise ValueError(
            "time needs a number or a date for every row. Parse text into dates first."
        )
    return np.unique(given, return_inverse=True)[1]
