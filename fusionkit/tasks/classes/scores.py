"""Turn score columns whose meaning is settled into the array that an estimator takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusionkit.errors import examples
from fusionkit.tables.blueprint import Blueprint
from fusionkit.tables.cells import as_text
from fusionkit.tables.names import encode_predicted
from fusionkit.tables.sheets import Sheet

_PROBABILITIES = [[0.9, 0.1], [0.25, 0.75]]


def read_votes(sheet: Sheet, columns: list[str], classes: Sequence[Any]) -> np.ndarray:
    """For each row of the file, its vote's place among the classes, or -1."""
    codes = np.full(len(sheet.table), -1, np.min_scalar_type(-len(classes)))
    for column in columns:
        cells = sheet.table.columns[column]
        given = as_text(cells.drop_nulls())
        codes[cells.is_not_null().to_numpy()], unmatched = encode_predicted(given, classes)
        if unmatched:
            raise ValueError(
                f"{sheet.source}, {column!r}: {examples(unmatched)} is not a class; those are "
                f"{examples(classes)}. If it means no vote, give it to --missing-values."
            )
    return codes


def spread(codes: np.ndarray, top: Any, classes: Sequence[Any]) -> np.ndarray:
    """The predicted class gets ``top``, and the others share what is left."""
    is_predicted = codes[:, None] == np.arange(len(classes))
    values = np.where(is_predicted, top, (1 - top) / (len(classes) - 1))
    values[codes < 0] = np.nan
    return values


def stack_votes(blueprint: Blueprint, values: dict[Any, np.ndarray]) -> np.ndarray:
    """(rows, judges): each vote's class, or its place if the classes are words; or NaN."""
    classes = blueprint.classes
    names = np.arange(len(classes)) if isinstance(classes[0], str) else np.array(classes)
    is_small = np.array_equal(names, names.astype(np.float32))
    names = np.append(names, np.nan).astype(np.float32 if is_small else float)
    votes = np.empty((len(next(iter(values.values()))), len(values)), names.dtype)
    for column, codes in zip(votes.T, values.values()):
        column[:] = names[codes]
    return votes


def are_probabilities(values: np.ndarray) -> bool | None:
    finite = values[np.isfinite(values)]
    return bool(finite.min() >= 0 and finite.max() <= 1) if finite.size else None


def stack(blueprint: Blueprint, values: dict[Any, np.ndarray], model: Any) -> np.ndarray:
    """All the views, with their columns in the order of the blueprint's classes."""
    arrays = [_in_order(name, values[name], blueprint, model) for name in blueprint.scores]
    for name, array in zip(blueprint.scores, arrays):
        if array.shape != arrays[0].shape:
            raise ValueError(
                f"View {name!r} has {array.shape[1]} classes, not {arrays[0].shape[1]}."
            )
    return np.stack(arrays, axis=1)


def _in_order(name: Any, values: np.ndarray, blueprint: Blueprint, model: Any) -> np.ndarray:
    view, classes = blueprint.scores[name], blueprint.classes
    if values.ndim == 1:
        is_for_last = view.classes is None or view.classes[0] == classes[-1]
        if blueprint.is_single and is_for_last:
            return values
        is_probability = view.is_probability
        if is_probability is None and model is not None and view.form == "single":
            is_probability = _gave_probabilities(model, name)
        if is_probability is None and not np.isnan(values).all():
            wanted = f"the column for {classes[-1]!r}" if blueprint.is_single else "both columns"
            raise ValueError(
                f"View {name!r} has a score for one class, and the model doesn't show whether "
                f"the other's is 1 - p or -p. Give {wanted}."
            )
        other = 1 - values if is_probability else -values
        values = np.column_stack([other, values] if is_for_last else [values, other])
    elif view.classes is not None:
        if odd := set(view.classes) ^ set(classes):
            raise ValueError(f"The views differ in their classes; see {examples(odd)} in {name!r}.")
        values = values[:, [view.classes.index(label) for label in classes]]
    return values[:, -1] if blueprint.is_single else values


def _gave_probabilities(model: Any, name: Any) -> bool | None:
    """Whether a view of two classes was fitted on probabilities; None if nothing shows it."""
    view, columns = list(model.view_names_).index(name), model.layout_.score_columns
    if columns.lowest is not None:  # Without it, the pivots are placeholders from release 0.1.
        if columns.lowest[view] < -1:  # The stand-in for -inf is -1 for any probabilities.
            return False
        if columns.pivots is not None:
            return bool(columns.pivots[view] == 1)
    return True if _keeps_probabilities(model, view) else None


def _keeps_probabilities(model: Any, view: int) -> bool:
    """A normalizer that promises [0, 1] can leave a view as it is only if it lies there."""
    if not model.normalizer_.bounded:
        return False
    scores = np.full((len(_PROBABILITIES), len(model.view_names_), 2), np.nan)
    scores[:, view] = _PROBABILITIES
    try:
        return np.allclose(model.normalizer_.transform(scores)[:, view], _PROBABILITIES)
    except ValueError:  # It refuses probabilities for this view.
        return False
