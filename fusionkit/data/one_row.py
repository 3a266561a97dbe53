"""One sample given as a plain dict, as a request handler has it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from fusionkit.data import arrays
from fusionkit.data.layout import Layout
from fusionkit.data.views import Views
from fusionkit.errors import examples


def read_one_row(X: Any, layout: Layout, names: list[Any]) -> Views | None:
    """A dict of one sample's values as a batch of one row. None if ``X`` is anything else.

    The keys are the views, or for a model that was fitted on a table, its columns. The layout says
    how many axes a batch has, so one row is never taken for several.
    """
    if type(X) is not dict or not X:
        return None
    if layout.score_shape is None:
        features = _features(X, layout)
        return None if features is None else Views(features=features)
    columns = (column for its in layout.columns.values() for column in its or ())
    of_features = {*layout.widths, *columns} - {*names}
    scores = {name: value for name, value in X.items() if name not in of_features}
    if not all(_depth(value) < len(layout.score_shape) for value in scores.values()):
        return None
    features = _features({k: v for k, v in X.items() if k not in scores}, layout)
    if layout.score_columns.votes is not None:
        scores = dict.fromkeys(names) | scores  # A judge who is left out casts no vote.
    rows = [_scores(name, value, layout) for name, value in scores.items()]
    batch = np.array([rows])
    if layout.view_names is None and layout.needed is None:
        order = arrays.positions(list(scores), names, "The views and the fitted ones")
        return Views(batch[:, order], features)
    return Views(batch, features, view_names=list(scores))


def _depth(value: Any) -> int:
    return 1 if isinstance(value, Mapping) else len(getattr(value, "shape", np.shape(value)))


def _scores(name: Any, value: Any, layout: Layout) -> np.ndarray:
    shape = (layout.score_shape or ())[1:]
    if value is None:
        return np.full(shape, np.nan)
    if not shape and not isinstance(value, float) and _depth(value) == 0:
        return np.array(arrays.spelling(value) or "nan")  # It may be a word.
    if isinstance(value, Mapping):
        classes = layout.classes or list(range(shape[0]))
        order = arrays.positions(list(value), classes, f"The classes of view {name!r}")
        value = np.array(list(value.values()), float)[order]
    scores = arrays.numbers(value, f"The scores of view {name!r}")
    if scores.shape != shape:
        raise ValueError(f"View {name!r} has scores of shape {scores.shape}; fitted were {shape}.")
    return scores


def _features(row: dict[Any, Any], layout: Layout) -> dict[str, np.ndarray] | None:
    """By view if the keys are the views, and otherwise by column."""
    is_flat = all(_depth(value) == 0 for value in row.values())
    features = {}
    for view, width in layout.widths.items():
        columns = layout.columns[view]
        if is_flat and columns and (view not in row or width > 1):
            values = _by_column(row, columns, view)
        elif view not in row:
            continue
        elif isinstance(row[view], Mapping) and columns:
            values = _by_column(row[view], columns, view)
        elif _depth(row[view]) == (width > 1) or row[view] is None:
            values = [row[view]] * width if _depth(row[view]) == 0 else list(row[view])
        else:
            return None
        features[view] = np.array([values], object)
    return features or None


def _by_column(row: Mapping[Any, Any], columns: list[Any], view: str) -> list[Any]:
    if absent := [column for column in columns if column not in row]:
        raise ValueError(f"The row lacks columns of view {view!r}: {examples(absent)}.")
    return [row[column] for column in columns]
