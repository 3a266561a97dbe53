"""The target in some files: which columns hold it, and which rows have one."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from fusionkit.errors import examples, unknown
from fusionkit.tables.blueprint import ScoreColumns
from fusionkit.tables.formats import read_table
from fusionkit.tables.options import Options, Source
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.table import Table

_USUAL_NAMES = ("label", "target")
_TRUTH = re.compile(
    r"((y|is)\W?_?)?(actuals?|truth|ground.?truth|gt|gold|obs|observed|outcome|labels)"
    r"(.(label|class|value))?|true.?(y|label|class|value)|(y|label).?(true|test|val)",
    re.IGNORECASE,
)
_TRUTH_OR_ANSWER = ("label", "target", "y", "class")
"""A submission file gives its predictions these names too."""
_SAME = 1e-6
"""Two copies of a number differ by this share if one was kept in single precision."""

Holders = dict[Sheet, str]
"""The files that hold one column of the target, and how each spells its name."""

ReadColumn = Callable[[Sheet, str], np.ndarray]
"""A sheet's column as a number for each common row, with NaN for none."""


@attrs.frozen(eq=False)
class TargetColumn:
    """One column of the target as numbers, and how to read another copy of it."""

    values: np.ndarray
    read: ReadColumn

    @classmethod
    def agreed(cls, holders: Holders, read: ReadColumn, role: str) -> TargetColumn:
        """From all the files that hold the column, which must agree."""
        first, name = next(iter(holders.items()))
        values = np.full(len(first.places), np.nan)
        for sheet, column in holders.items():
            own = read(sheet, column)
            if count := n_differing(own, values):
                raise ValueError(
                    f"{first.source} and {sheet.source} disagree on the label of {count:,} rows, "
                    f"in {name!r}. If their rows are joined wrongly, name the key with --id."
                )
            values = np.where(np.isnan(values), own, values)
            sheet.assign([column], role)
        return cls(values, read)


@attrs.frozen(eq=False)
class Target:
    """What is to be predicted, in the rows that the files have in common."""

    classes: list[Any]
    """What each column of a view is for: a class, a label or an output."""
    codes: np.ndarray
    """The same whole number for rows with the same target; -1 for a row without one."""
    y: np.ndarray
    """The target of the rows that have one, as an estimator takes it."""
    columns: dict[str, TargetColumn]
    time: np.ndarray | None = None
    """The times of the rows that have a target."""

    @classmethod
    def absent(cls, classes: list[Any], n_rows: int) -> Target:
        return cls(classes, np.full(n_rows, -1), np.array(classes)[:0], {})

    @classmethod
    def of(cls, columns: dict[str, TargetColumn], remedy: str = "Fill them in") -> Target:
        """A target with an output for each column. A row has all of them or none."""
        names = sorted(columns)
        values = np.column_stack([columns[name].values for name in names])
        is_empty = np.isnan(values)
        if (is_gap := is_empty & ~is_empty.all(axis=1, keepdims=True)).any():
            raise ValueError(
                f"{is_gap.any(axis=1).sum():,} rows have only some of {examples(names)}, and are "
                f"empty in {examples(np.array(names)[is_gap.any(axis=0)].tolist())}. "
                f"{remedy}, or empty all of them in a row to predict."
            )
        is_known, codes = ~is_empty.any(axis=1), np.full(len(values), -1)
        codes[is_known] = np.unique(values[is_known], axis=0, return_inverse=True)[1].ravel()
        y = values[is_known] if names[1:] else values[is_known, 0]
        return cls(names, codes, y, {name: columns[name] for name in names})

    @property
    def is_known(self) -> np.ndarray:
        return self.codes >= 0

    @property
    def matrix(self) -> np.ndarray:
        """(rows, columns), with NaN in a row to predict."""
        return np.column_stack([column.values for column in self.columns.values()])


def n_differing(one: np.ndarray, other: np.ndarray) -> int:
    return int(np.count_nonzero(~np.isclose(one, other, _SAME, 0) & ~np.isnan(one + other)))


def read_label_file(source: Source, targets: list[str], header: bool | None) -> Table:
    """A first line is data if one of its cells comes again in its column, and it names nothing."""
    table = read_table(source, header)
    if header is not None:
        return table
    if not table.has_header or table.numeric_columns or any(map(table.find, [*targets, "id"])):
        return table
    repeats = any((table.text(column) == column).any() for column in table.columns)
    return read_table(source, header=False) if repeats else table


def label_column(sheet: Sheet, name: str | None) -> str:
    """The column ``name``; or else the only one left, or the one with a usual name."""
    if name is not None and not sheet.found([name]):
        raise ValueError(f"{sheet.source}: {unknown('label column', name, sheet.table.columns)}")
    for choices in (sheet.found([name]), sheet.free, sheet.found(_USUAL_NAMES)):
        if len(choices) == 1:
            return choices[0]
    raise ValueError(
        f"{sheet.source}: which of {examples([*sheet.free, *sheet.table.arrays])} holds the "
        "labels? Name one column with --target."
    )


def refuse_unnamed_truth(views: dict[Any, ScoreColumns], options: Options) -> None:
    """With no target given, a view that is named like one may be the truth."""
    columns = {name: view.columns[0] for name, view in views.items() if len(view.columns) == 1}
    chosen = {column.lower() for column in options.score_columns}
    are_alike = len({view.columns[0].lower() for view in views.values()}) == 1
    for name, column in columns.items():
        is_named = any(_TRUTH.fullmatch(str(one)) for one in (name, column))
        is_odd_one = column.lower() in _TRUTH_OR_ANSWER and not are_alike
        if (is_named or is_odd_one) and column.lower() not in chosen:
            raise ValueError(
                f"{views[name].file or name}, column {column!r} may hold true labels. Give "
                f"--target {column} or --labels FILE, --ignore it, or name the views with --scores."
            )


def read_amounts(holders: dict[str, Holders], n_rows: int) -> Target:
    """A target of numbers, with an output for each name."""
    columns = {name: TargetColumn.agreed(its, _amounts, "target") for name, its in holders.items()}
    for name, column in columns.items():
        if np.isinf(column.values).any() or np.isnan(column.values).all():
            first, spelling = next(iter(holders[name].items()))
            raise ValueError(
                f"{first.source}, column {spelling!r} needs finite numbers to learn from."
            )
    return Target.of(columns or {"predicted": TargetColumn(np.full(n_rows, np.nan), _amounts)})


def _amounts(sheet: Sheet, column: str) -> np.ndarray:
    if sheet.id_of_row is not None:
        sheet.text(column)  # Refuses repeats that disagree.
    return sheet.take(sheet.table.numbers(column))
