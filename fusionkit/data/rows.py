"""Match what the user gives for each row (labels, weights, groups) to the rows of ``X``."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from fusionkit.data import arrays, frames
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
    # numpy would round a list that mixes signed and unsigned ids to floats.
    given = per_row(X, np.array(groups, object) if isinstance(groups, list) else groups, "groups")
    is_whole = given.dtype == object and all(isinstance(one, int | np.integer) for one in given)
    if is_whole or (given.dtype.kind in "biuU" and given.ndim == 1):
        return np.unique(given, return_inverse=True)[1]
    columns = frames.to_columns(given.astype(object))
    if any(frames.is_missing(column).any() for column in columns):
        raise ValueError("groups has missing values. Every row needs a group.")
    codes = [np.unique(column, return_inverse=True)[1] for column in columns]
    return np.unique(np.column_stack(codes), axis=0, return_inverse=True)[1].ravel()


def read_time(X: Views, time: Any) -> np.ndarray | None:
    """Each row's place among the distinct times."""
    if time is None:
        return None
    given = per_row(X, time, "time")
    if given.size != len(given):
        raise ValueError(f"time must be one column; got shape {given.shape}.")
    given = given.ravel()
    try:
        # Text can be sorted too, but not always into the order of time.
        is_text = given.dtype.kind in "OSUT" and any(isinstance(t, str | bytes) for t in given)
        if not is_text and (given <= given).all():  # NaN and NaT fail this, and None raises.
            return np.unique(given, return_inverse=True)[1]
    except TypeError:
        pass
    raise ValueError(
        "time needs a number or a date for every row, all of one kind. Parse text into dates first."
    )
