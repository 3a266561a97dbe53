"""Turn what users pass to :class:`Views` into checked arrays. Errors name the view and cause."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from fusionkit.data.sampling import spread
from fusionkit.data.square import Square
from fusionkit.errors import examples


def is_pandas(data: Any) -> bool:
    return hasattr(data, "iloc")


def has_text(data: Any) -> bool:
    return is_pandas(data) and any(t.kind not in "biuf" for t in np.atleast_1d(data.dtypes))


def column_names(data: Any) -> list[Any] | None:
    return list(data.columns) if hasattr(data, "columns") else None


def positions(given: Sequence[Any], wanted: Sequence[Any], what: str) -> list[int]:
    """Where each wanted name stands among the given ones, which must be the same names."""
    place = {name: number for number, name in enumerate(given)}
    if len(place) < len(given):
        repeated = {name for number, name in enumerate(given) if place[name] != number}
        raise ValueError(f"{what} can't be matched by name: {examples(repeated)} is repeated.")
    expected = set(wanted)
    missing = [name for name in wanted if name not in place]
    extra = [name for name in given if name not in expected]
    if missing or extra or len(given) != len(wanted):
        found = {"missing": missing, "unexpected": extra}
        detail = "; ".join(f"{how} {examples(names)}" for how, names in found.items() if names)
        raise ValueError(f"{what} don't match: {detail or 'some are repeated'}.")
    return [place[name] for name in wanted]


def align(data: Any, index: Any, what: str) -> Any:
    """Put the rows of a pandas object in the order of ``index``. Anything else is left alone."""
    if index is None or not is_pandas(data) or data.index.equals(index):
        return data
    return data.iloc[positions(list(data.index), list(index), f"The row labels of {what}")]


def numbers(data: Any, what: str) -> np.ndarray:
    """A float32 or float64 array, not copied if it already is one."""
    if type(data) is np.ndarray and data.dtype.char in "fd":
        return data
    if sparse.issparse(data):
        raise TypeError(f"{what} must be dense, not sparse.")
    try:
        if is_pandas(data) and np.asarray(data.iloc[:1]).dtype == object:
            data = data.astype("float64")  # Turns pandas' own missing values into NaN.
        array = np.asarray(data)
        if array.dtype.kind == "c":
            raise ValueError("Complex data not supported")
        return array if array.dtype.char in "fd" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{what} must be an array of numbers: {error}") from None


def first_infinity(array: np.ndarray) -> tuple[int, ...] | None:
    """The position of an infinite value, found in bounded memory."""
    step = 1 + 1_000_000 // max(1, math.prod(array.shape[1:]))
    for start in range(0, len(array), step):
        infinite = np.isinf(array[start : start + step])
        if np.count_nonzero(infinite):
            row, *rest = np.argwhere(infinite)[0]
            return (start + row, *rest)
    return None


def read_scores(
    scores: Any, view_names: Sequence[Any] | None, classes: Sequence[Any] | None, index: Any
) -> tuple[np.ndarray, list[Any] | None, list[Any] | None]:
    """The score array, with the names of its views and of its classes where they are known."""
    if type(scores) is not np.ndarray:
        if is_pandas(scores) and scores.ndim == 2 and scores.columns.nlevels == 2:
            scores = {view: scores[view] for view in scores.columns.unique(0)}
        if isinstance(scores, Mapping) and not sparse.issparse(scores):
            view_names = list(scores) if view_names is None else view_names
            positions(list(scores), view_names, "view_names and the keys of scores")
            scores, classes = _stack({name: scores[name] for name in view_names}, classes, index)
        elif view_names is None:
            view_names = column_names(scores)
    array = numbers(scores, "Scores")
    if array.ndim not in (2, 3):
        raise ValueError(
            "Scores must be (samples, views, classes), or (samples, views) for two classes; "
            f"got shape {array.shape}. Reshape your data."
        )
    if 0 in array.shape[1:]:
        raise ValueError(
            f"Scores have 0 feature(s) (shape={array.shape}) while a minimum of 1 is required."
        )
    if array.shape[2:] == (1,):
        array = array[:, :, 0]
    names = _names(view_names, array.shape[1], "view_names")
    if found := first_infinity(array):
        view = names[found[1]] if names else int(found[1])
        raise ValueError(
            f"The scores of view {view!r} hold an infinite value (inf) in row {found[0]}. "
            "Use NaN for a missing score."
        )
    return array, names, _names(classes, array.shape[2] if array.ndim == 3 else 2, "classes")


def _names(names: Sequence[Any] | None, count: int, what: str) -> list[Any] | None:
    if names is None:
        return None
    listed = [name.item() if isinstance(name, np.generic) else name for name in names]
    if len(listed) != count or len(set(listed)) != count:
        raise ValueError(f"{what} must be {count} different names; got {examples(listed)}.")
    return listed


def _stack(
    views: dict[Any, Any], classes: Sequence[Any] | None, index: Any
) -> tuple[np.ndarray, Sequence[Any] | None]:
    arrays: dict[Any, np.ndarray] = {}
    for name, view in views.items():
        array = numbers(align(view, index, f"view {name!r}"), f"The scores of view {name!r}")
        if (columns := column_names(view)) and len(columns) > 1:
            classes = columns if classes is None else classes
            array = array[:, positions(columns, classes, f"The classes of view {name!r}")]
        arrays[name] = array[:, 0] if array.shape[1:] == (1,) else array
    if not arrays:
        raise ValueError("scores holds no view.")
    first = next(iter(arrays))
    for name, array in arrays.items():
        if array.shape != arrays[first].shape:
            raise ValueError(
                f"The scores of view {name!r} have shape {array.shape}, and those of {first!r} "
                f"{arrays[first].shape}: every view needs the same rows and classes."
            )
    return np.stack(list(arrays.values()), axis=1), classes


def read_features(name: str, data: Any) -> Any:
    """A dense or CSR matrix. A table with text stays a table, for a learner that can encode it."""
    what = f"The features of view {name!r}"
    if sparse.issparse(data):
        matrix = sparse.csr_array(data, dtype=data.dtype if data.dtype.char in "fd" else float)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        if not np.isfinite(matrix.data).all():
            raise ValueError(f"{what} are sparse and hold an infinite value (inf) or NaN.")
        return matrix
    if has_text(data):
        return data
    array = numbers(data, what)
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or array.shape[1] == 0:
        raise ValueError(f"{what} must be (samples, columns); got shape {array.shape}.")
    if found := first_infinity(array):
        raise ValueError(f"{what} hold an infinite value (inf) in row {found[0]}.")
    return data if is_pandas(data) and data.ndim == 2 else array


def read_square(name: str, data: Any, noun: str) -> Square:
    """A symmetric matrix of distances or kernel values."""
    if isinstance(data, Square):
        return data
    what = f"The {noun} matrix of view {name!r}"
    matrix = numbers(data, what)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(
            f"{what} must be square; got shape {matrix.shape}. "
            "Give one matrix over all rows, and take X[train] and X[test] from it."
        )
    names = rows = np.arange(len(matrix))
    if is_pandas(data):
        names = np.array(data.index.tolist())
        if not data.columns.equals(data.index):
            order = positions(list(data.columns), list(data.index), f"{what}: rows and columns")
            matrix = matrix[:, order]
    if found := first_infinity(matrix):
        raise ValueError(f"{what} holds an infinite value (inf) in row {found[0]}.")
    some = spread(rows, 64)
    tolerance = 1e-3 * np.nanmax(np.abs(matrix[some]), initial=0)
    if (np.abs(matrix[some] - matrix[:, some].T) > tolerance).any():
        raise ValueError(f"{what} is not symmetric. Average it with its transpose.")
    if noun == "distance" and np.nanmin(matrix, initial=0) < -tolerance:
        raise ValueError(f"{what} holds negative values. Pass similarities as kernels=.")
    if noun == "kernel" and tolerance > 0 and not matrix.diagonal().any():
        raise ValueError(f"{what} has a zero diagonal. Pass distances as distances=.")
    return Square(matrix, rows, names)
