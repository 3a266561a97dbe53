"""Turn score columns whose meaning is settled into the array that an estimator takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusionkit.data.columns import is_marked, without
from fusionkit.errors import examples
from fusionkit.tables.blueprint import Blueprint, Scale, ScoreColumns
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.target import encode_predicted

_ROLES = {"votes": "votes", "confidence": "confidence", "values": "predictions"}


def read_view(
    sheet: Sheet, view: ScoreColumns, classes: Sequence[Any], missing: Sequence[float]
) -> np.ndarray:
    """(rows,) for a single score and otherwise (rows, classes), in the view's own order."""
    table, columns = sheet.table, sheet.found(view.columns) or view.columns
    sheet.assign(columns, _ROLES.get(view.form, "scores"))
    if view.form in ("votes", "confidence"):
        return sheet.take(_from_predictions(sheet, columns, classes, missing))
    if view.form == "array":
        values = table.arrays[columns[0]]
        values = values if view.part is None else values[:, view.part]
    else:
        values = table.numbers(columns[0]) if view.form == "single" else table.matrix(columns)
    # Marks go first: once mirrored or averaged, they would pass for scores.
    return sheet.take(without(values, missing))


def _from_predictions(
    sheet: Sheet, columns: list[str], classes: Sequence[Any], missing: Sequence[float]
) -> np.ndarray:
    """The predicted class gets the confidence, or all; the others share what is left."""
    codes, unmatched = encode_predicted(sheet.table.text(columns[0]), classes)
    if unmatched:
        raise ValueError(f"{sheet.source}, {columns[0]!r}: {examples(unmatched)} is not a class.")
    top = (
        without(sheet.table.matrix(columns[1:]), missing)
        if columns[1:]
        else np.ones((len(codes), 1))
    )
    is_predicted = codes[:, None] == np.arange(len(classes))
    values = np.where(is_predicted, top, (1 - top) / (len(classes) - 1))
    values[codes < 0] = np.nan
    return values


def off_the_marks(scores: Any, missing: Sequence[float]) -> np.ndarray:
    """Move a worked-out score, such as 1 - p, by its last digit if it is a ``missing`` value."""
    scores = np.asarray(scores, float)
    return np.where(is_marked(scores, missing), np.nextafter(scores, 0.5), scores)


def scale_of(values: np.ndarray) -> Scale | None:
    if not (finite := values[np.isfinite(values)]).size:
        return None
    in_unit = np.mean((finite >= 0) & (finite <= 1))
    return Scale(float(finite.min()), float(finite.max()), float(in_unit))


def stack(
    blueprint: Blueprint, values: dict[Any, np.ndarray], is_probability: dict[Any, bool | None]
) -> np.ndarray:
    """All the views, with their columns in the order of the blueprint's classes."""
    arrays = [
        _in_order(name, values[name], blueprint, is_probability.get(name))
        for name in blueprint.scores
    ]
    for name, array in zip(blueprint.scores, arrays):
        if array.shape != arrays[0].shape:
            raise ValueError(
                f"View {name!r} has {array.shape[1]} classes, not {arrays[0].shape[1]}."
            )
    return np.stack(arrays, axis=1)


def _in_order(
    name: Any, values: np.ndarray, blueprint: Blueprint, is_probability: bool | None
) -> np.ndarray:
    view, classes = blueprint.scores[name], blueprint.classes
    if not blueprint.is_exclusive and (values.ndim == 1 or view.form in ("votes", "confidence")):
        raise ValueError(f"View {name!r} needs a score for each of the labels {examples(classes)}.")
    if values.ndim == 1:
        is_for_last = view.classes is None or view.classes[0] == classes[-1]
        if blueprint.is_single and is_for_last:
            return values
        is_probability = view.scale.is_probability if view.scale else is_probability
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
