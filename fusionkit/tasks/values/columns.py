"""A target of numbers, and the columns that predict it."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from fusionkit.errors import examples
from fusionkit.tables.blueprint import Blueprint, ScoreColumns
from fusionkit.tables.names import class_groups, group_name
from fusionkit.tables.options import Options
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.target import Holders, Target, disagreement
from fusionkit.tasks.classes.columns import WHICH, candidates, in_arrays, numbers_among

_SAME = 1e-6
"""Two copies of a number differ by this share if one was kept in single precision."""


@attrs.frozen(eq=False)
class Values(Target):
    """The ``classes`` name the outputs. Rows with the same values have the same code."""

    is_exclusive = False

    values: np.ndarray
    """(rows, outputs), with NaN in a row to predict."""

    @classmethod
    def of(cls, columns: dict[str, np.ndarray]) -> Values:
        names = sorted(columns)
        values = np.column_stack([columns[name] for name in names])
        is_known = ~np.isnan(values).any(axis=1)
        if n_partial := np.count_nonzero(~is_known & ~np.isnan(values).all(axis=1)):
            raise ValueError(
                f"{n_partial:,} rows have only some of {examples(names)}. Fill them in, or empty "
                "all of them in a row to predict."
            )
        codes = np.full(len(values), -1)
        codes[is_known] = np.unique(values[is_known], axis=0, return_inverse=True)[1].ravel()
        return cls(names, codes, values)

    @property
    def y(self) -> np.ndarray:
        return self.values[self.is_known, 0 if len(self.classes) == 1 else slice(None)]

    def n_differing(self, sheet: Sheet, column: str, name: str) -> int:
        return _n_differing(_column(sheet, column), self.values[:, self.classes.index(name)])


def read_values(holders: dict[str, Holders], sheets: list[Sheet], options: Options) -> Values:
    """Each output from the columns that hold it, which must agree."""
    if options.implies_classes:
        raise ValueError("--classes, --positive and --confidence are not for regression.")
    if not holders:
        return Values.of({"predicted": np.full(len(sheets[0].places), np.nan)})
    return Values.of({name: _agreed(its) for name, its in holders.items()})


def _agreed(holders: Holders) -> np.ndarray:
    first, name = next(iter(holders.items()))
    agreed = _column(first, name)
    for sheet, column in holders.items():
        own = _column(sheet, column)
        if count := _n_differing(own, agreed):
            raise disagreement(first, sheet, column, count)
        agreed = np.where(np.isnan(agreed), own, agreed)
        sheet.assign([column], "target")
    if np.isinf(agreed).any() or np.isnan(agreed).all():
        raise ValueError(f"{first.source}, column {name!r} needs finite numbers to learn from.")
    return agreed


def _column(sheet: Sheet, column: str) -> np.ndarray:
    if sheet.id_of_row is not None:
        sheet.text(column)  # Refuses repeats that disagree.
    return sheet.take(sheet.table.numbers(column))


def _n_differing(one: np.ndarray, other: np.ndarray) -> int:
    return int(np.count_nonzero(~np.isclose(one, other, _SAME, 0) & ~np.isnan(one + other)))


def find_predictions(
    sheet: Sheet, target: Target, options: Options, is_lone: bool
) -> dict[str, ScoreColumns]:
    """The views among a sheet's free columns. Only a lone file may hold many unasked."""
    table, outputs = sheet.table, target.classes
    if table.arrays:
        return in_arrays(table, outputs, is_lone and len(outputs) == 1)
    chosen = sheet.found(options.score_columns)
    columns = chosen or numbers_among(table, candidates(sheet))
    if not columns:
        raise ValueError(
            f"{sheet.source} has no predictions among {examples(table.columns, 8)}. {WHICH}"
        )
    if len(outputs) > 1:
        return _by_output(sheet, columns, outputs)
    if not chosen and not is_lone and isinstance(target, Values):
        copies = [column for column in columns if _is_copy(sheet, column, target)]
        if len(copies) < len(columns):
            sheet.set_aside(copies, "a copy of the target")
            columns = [column for column in columns if column not in copies]
    if not chosen and len(columns) > 1:
        whole = list(filter(table.is_discrete, columns))
        if not is_lone:
            raise ValueError(
                f"{sheet.source}: which of {examples(columns)} holds the predictions? {WHICH}"
            )
        if 0 < len(whole) < len(columns):
            raise ValueError(
                f"{sheet.source}: are the whole numbers in {examples(whole)} predictions? {WHICH} "
                "If they are the key, give --id."
            )
    return {column: ScoreColumns("values", [column]) for column in columns}


def _by_output(sheet: Sheet, columns: list[str], outputs: list[Any]) -> dict[str, ScoreColumns]:
    if not sheet.table.has_header and len(columns) == len(outputs):
        return {"scores": ScoreColumns("values", columns)}
    views = {
        group_name(affixes): ScoreColumns("values", list(group.values()), list(group))
        for affixes, group in class_groups(columns, list(map(str, outputs))).items()
    }
    if not views:
        raise ValueError(f"{sheet.source} needs a column named after each of {examples(outputs)}.")
    return views


def _is_copy(sheet: Sheet, column: str, target: Values) -> bool:
    own, truth = sheet.take(sheet.table.numbers(column)), target.values[:, 0]
    return not np.isnan(own + truth).all() and not _n_differing(own, truth)


def stack_predictions(
    blueprint: Blueprint, values: dict[Any, np.ndarray], is_probability: Any
) -> np.ndarray:
    """All the views, with their columns in the order of the blueprint's outputs."""
    arrays, outputs = [], list(map(str, blueprint.classes))
    for name, view in blueprint.scores.items():
        array = values[name].reshape(len(values[name]), -1)
        given = list(map(str, view.classes or outputs))
        if array.shape[1] != len(outputs) or set(given) != set(outputs):
            raise ValueError(f"View {name!r} needs one prediction for each of {examples(outputs)}.")
        arrays.append(array[:, [given.index(output) for output in outputs]])
    stacked = np.stack(arrays, axis=1)
    return stacked[:, :, 0] if blueprint.is_single else stacked
