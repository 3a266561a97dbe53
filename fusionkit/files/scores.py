"""Tell the scores in a table from its other columns, and put them in the order of the classes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from fusionkit.errors import examples
from fusionkit.files.names import class_groups, class_within, loose, words
from fusionkit.files.table import Table

_BOOKKEEPING = re.compile(r"(cv_?|k_?)?fold|split|seed|group|sample_?weight", re.IGNORECASE)


@attrs.frozen(eq=False)
class Scores:
    """One view: (rows,) for the second of two classes, or (rows, classes)."""

    values: np.ndarray
    classes: list[Any] | None
    """The class of each column, where the file names them."""
    columns: list[str]

    def by_class(self) -> np.ndarray:
        if self.values.ndim == 2:
            return self.values
        return np.column_stack([complement(self.values), self.values])


def scores_in(
    table: Table, free: list[str], classes: Sequence[Any], is_wide: bool
) -> dict[str, Scores]:
    """The views in a table's ``free`` columns and its arrays, by what the table calls them.

    A wide table holds all the views. Any other holds one, unless its columns show several.
    """
    if table.arrays:
        return _in_arrays(table, classes, is_wide)
    numeric = [column for column in free if table.is_numeric(column)]
    groups = class_groups(numeric, classes)
    if groups and len(classes) == 2 and len(groups) == 1 and is_wide:
        # model0 and model1 could be two classes or two views. Two views rise together.
        first, second = (table.numbers(column) for column in next(iter(groups.values())).values())
        groups = {} if np.nansum((first - np.nanmean(first)) * second) > 0 else groups
    numeric = [column for column in numeric if not _BOOKKEEPING.fullmatch(column)]
    fractional = [column for column in numeric if not table.is_discrete(column)]
    if groups:
        grouped = {column for group in groups.values() for column in group.values()}
        views = {}
        for affixes, group in groups.items():
            others = {class_within(c, affixes): c for c in fractional if c not in grouped}
            group |= {label: column for label, column in others.items() if label}
            name = "".join(affixes).strip("_ .-:/()[]") or "scores"
            views[name] = Scores(
                _matrix(table, list(group.values())), list(group), list(group.values())
            )
        return views
    chosen = numeric if is_wide else fractional or numeric
    if not chosen:
        raise ValueError(
            f"{table.source} has no scores among {examples(table.columns, 8)}. "
            "Ids, labels and copies of the labels don't count."
        )
    if len(classes) == 2 and (is_wide or len(chosen) == 1):
        return {column: _single(table, column, classes) for column in chosen}
    absent = [c for c in classes if not any(loose(c) in loose(column) for column in chosen)]
    raise ValueError(
        f"{table.source}: which class is each of the columns {examples(chosen)} for? "
        f"Give each class a column that is named after it; see {examples(absent or classes)}."
    )


def _matrix(table: Table, columns: list[str]) -> np.ndarray:
    return np.column_stack([table.numbers(column) for column in columns])


def _single(table: Table, column: str, classes: Sequence[Any]) -> Scores:
    """A column named after the first class, such as ``p_cat`` or ``prob_0``, is for that class."""
    first, second = (words(loose(label)) for label in classes)
    rest = words(column) - first
    is_first = first <= words(column) and not (
        second <= words(column) and len(second) >= len(first)
    )
    if str(classes[0]).lstrip("-").isdigit():  # model_0 is no class.
        is_first = (
            is_first and "-" not in str(classes[0]) and rest <= {"p", "prob", "proba", "class"}
        )
    values = table.numbers(column)
    return Scores(complement(values) if is_first else values, None, [column])


def complement(values: np.ndarray) -> np.ndarray:
    """The other class's scores: one less a probability, or a margin's negative."""
    return -values if ((values < 0) | (values > 1)).any() else 1 - values


def _in_arrays(table: Table, classes: Sequence[Any], is_wide: bool) -> dict[str, Scores]:
    views: dict[str, Scores] = {}
    for name, array in table.arrays.items():
        if array.ndim > 3 or array.dtype.kind not in "biuf":
            raise ValueError(f"{table.source}: {name} must be numbers in up to three dimensions.")
        by_view = array.ndim == 3 or (is_wide and len(table.arrays) == 1 and len(classes) == 2)
        names = [name]
        if by_view:
            names = table.axis_names.get("views") or [f"view {v}" for v in range(array.shape[1])]
        parts = list(array.swapaxes(0, 1)) if by_view else [array]
        given = table.axis_names.get("classes") if parts[0].ndim == 2 else None
        if len(names) != len(parts) or (given and len(given) != parts[0].shape[1]):
            raise ValueError(f"{table.source}: the names don't fit {name}, of shape {array.shape}.")
        known = {loose(label): label for label in classes} | {str(c): c for c in classes}
        labels = given and [known.get(label, known.get(loose(label), label)) for label in given]
        views |= {view: Scores(part, labels, []) for view, part in zip(names, parts)}
    return views


def stack(views: dict[Any, Scores], classes: list[Any]) -> tuple[np.ndarray, list[Any] | None]:
    """All the views as one array, with the class of each column where that is known."""
    if all(view.values.ndim == 1 for view in views.values()):
        return np.column_stack([view.values for view in views.values()]), classes
    named = [view.classes for view in views.values() if view.classes]
    order = classes + sorted(set(named[0]) - set(classes), key=str) if named else None
    arrays: list[np.ndarray] = []
    for name, view in views.items():
        values = view.by_class()
        if view.classes and order:
            if set(view.classes) != set(order):
                odd = set(view.classes) ^ set(order)
                raise ValueError(
                    f"The views differ in their classes; see {examples(odd)} in {name!r}."
                )
            values = values[:, [view.classes.index(label) for label in order]]
        if arrays and values.shape != arrays[0].shape:
            raise ValueError(
                f"View {name!r} has {values.shape[1]} classes, not {arrays[0].shape[1]}."
            )
        arrays.append(values)
    return np.stack(arrays, axis=1), order
