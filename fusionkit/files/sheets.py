"""Open tables, each lined up with one common list of rows."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np
import polars as pl

from fusionkit.data.arrays import read_square
from fusionkit.data.square import Square
from fusionkit.errors import examples, unknown
from fusionkit.files import rows as row_ids
from fusionkit.files.formats import read_table
from fusionkit.files.labels import (
    LABEL_NAME,
    find_label_column,
    is_copy_of_labels,
    label_text,
    merge_case_twins,
)
from fusionkit.files.names import class_groups
from fusionkit.files.rows import Rows
from fusionkit.files.table import Table


@attrs.define(eq=False)
class Sheet:
    table: Table
    id_column: str | None
    rows: Rows
    places: np.ndarray | None = None
    """Where each of the common rows stands in this table; -1 if it is not there."""


class Sheets:
    """``reserved`` names the columns, such as the target, that are neither ids nor data."""

    def __init__(
        self, id_column: str | None, reserved: list[str | None], allow_missing: bool
    ) -> None:
        self.id_column, self.reserved, self.allow_missing = id_column, reserved, allow_missing
        self._sheets: list[Sheet] = []
        self._labels: pl.Series | None = None

    def __iter__(self) -> Iterator[Sheet]:
        return iter(self._sheets)

    def open(self, source: str | os.PathLike[str]) -> Sheet:
        table = read_table(source)
        known = next((sheet.id_column for sheet in self if sheet.id_column), None)
        taken = self._reserved_in(table) | set(filter(LABEL_NAME.fullmatch, table.columns))
        id_column = row_ids.find_id_column(table, self.id_column, known, taken)
        self._sheets.append(Sheet(table, id_column, Rows.of(table, id_column)))
        return self._sheets[-1]

    def join(self, leading: list[Sheet]) -> None:
        """Take the common rows from the leading tables, which must agree on them."""
        self.rows = row_ids.unite([sheet.rows for sheet in leading], self.allow_missing)
        self.views = list(self)
        for sheet in leading:
            self._places(sheet, may_lack=False, may_have_more=False)

    @property
    def ids(self) -> pl.Series:
        """Those of the leading tables, or of any other that is joined by its order."""
        for sheet in self:
            if sheet.rows.ids is not None:
                ids = sheet.rows.ids if self.rows.ids is None else self.rows.ids
                return ids.rename(sheet.id_column or "id")
        return pl.Series("row", np.arange(self.rows.count)).cast(pl.String)

    @property
    def column_names(self) -> set[str]:
        return {name for sheet in self for name in sheet.table.columns}

    def take(self, sheet: Sheet, values: np.ndarray) -> np.ndarray:
        """A table's values for the common rows, with NaN for those that it lacks."""
        places = self._places(sheet, may_lack=False, may_have_more=True)
        taken = values[places]
        if (places < 0).any():
            taken = taken.astype(float)
            taken[places < 0] = np.nan
        return taken

    def labels(self, holders: list[Sheet], target: str | None, has_scores: bool) -> pl.Series:
        """The common rows' labels as text, on which all the holders must agree."""
        agreed = None
        for sheet in holders:
            column = find_label_column(sheet.table, target, self._free_columns(sheet))
            self.reserved.append(column)
            # A file of labels alone must not name rows that no score file has.
            self._places(sheet, may_lack=True, may_have_more=sheet in self.views)
            labels = self._gather(sheet, label_text(sheet.table, column))
            if agreed is not None and (differ := (agreed != labels).fill_null(False)).any():
                raise ValueError(
                    f"{holders[0].table.source} and {sheet.table.source} disagree on the label of "
                    f"{examples(self.ids.filter(differ))}."
                )
            agreed = labels if agreed is None else agreed.fill_null(labels)
        assert agreed is not None
        self._labels = merge_case_twins(agreed, list(self._sheets[0].table.columns) * has_scores)
        return self._labels

    def groups(self, source: Any, column: str | None, is_labeled: np.ndarray) -> np.ndarray:
        """The labelled rows' groups, from a file of their own or from a column of any file."""
        if source is not None:
            sheet = self.open(source)
            free = self._free_columns(sheet)
            free = [name for name in free if not sheet.table.text(name).has_nulls()] or free
            if len(free) != 1:
                raise ValueError(
                    f"{source} must have one column of groups; found {examples(free)}."
                )
            column = free[0]
        elif holders := [sheet for sheet in self if sheet.table.find(column)]:
            sheet = holders[0]
        else:
            raise ValueError(unknown("file or column of groups:", column, self.column_names))
        self._places(sheet, may_lack=True, may_have_more=True)
        groups = self._gather(sheet, sheet.table.text(str(sheet.table.find(column))))
        if (lacking := groups.is_null() & pl.Series(is_labeled)).any():
            raise ValueError(
                f"{sheet.table.source} gives no group for {examples(self.ids.filter(lacking))}."
            )
        return groups.filter(is_labeled).rank("dense").to_numpy()

    def data_columns(self, sheet: Sheet, classes: Sequence[Any]) -> list[str]:
        """The columns that are neither ids nor labels, by their names or by their content."""
        table, free, labels = sheet.table, self._free_columns(sheet), self._labels
        groups = class_groups(free, classes).values() if len(classes) else []
        of_classes = {column for group in groups for column in group.values()}

        def is_data(column: str) -> bool:
            if column in of_classes or not table.is_discrete(column):
                return True
            if LABEL_NAME.fullmatch(column) or row_ids.is_id_name(column):
                return False
            if labels is None or not table.is_numeric(column):
                return True
            return not is_copy_of_labels(self.take(sheet, table.numbers(column)), labels)

        return list(filter(is_data, free))

    def features(
        self, sheet: Sheet, fitted: list[str] | None
    ) -> tuple[np.ndarray, list[str] | None]:
        """A matrix, and its columns' names. Those that a model was ``fitted`` on are looked up."""
        table = sheet.table
        if table.arrays:
            return self.take(sheet, _only_array(table)), None
        columns = fitted or self.data_columns(sheet, ())
        if not fitted and (words := [column for column in columns if not table.is_numeric(column)]):
            warnings.warn(f"{table.source}: {examples(words)} is text, and not used.", stacklevel=2)
            columns = [column for column in columns if column not in words]
        if lacking := [column for column in columns if table.find(column) is None]:
            raise ValueError(f"{table.source} lacks the features {examples(lacking)}.")
        if not columns:
            raise ValueError(f"{table.source} has no features, only {examples(table.columns)}.")
        matrix = np.column_stack([table.numbers(column) for column in columns])
        return self.take(sheet, matrix), columns

    def square(self, sheet: Sheet, noun: str) -> Square:
        """The common rows of a matrix that may cover more. Columns are matched to rows by name."""
        table, ids = sheet.table, sheet.rows.ids
        if table.arrays:
            matrix = _only_array(table)
        else:
            columns = self._free_columns(sheet) if ids is None else ids.to_list()
            if lacking := [column for column in columns if table.find(column) is None]:
                raise ValueError(
                    f"{table.source} has rows, but no columns, for {examples(lacking)}."
                )
            matrix = np.column_stack([table.numbers(column) for column in columns])
        places = self._places(sheet, may_lack=False, may_have_more=True)
        if matrix.shape != (len(table),) * 2 or (places < 0).any():
            raise ValueError(
                f"{table.source} must be square, over all the rows; it is {matrix.shape}."
            )
        names = np.arange(len(table)) if ids is None else np.array(ids.to_list())
        return Square(read_square(table.source, matrix, noun).matrix, places, names)

    def _reserved_in(self, table: Table) -> set[str]:
        """A submission file's ``target`` holds probabilities, which are scores after all."""
        found = (table.find(name) for name in self.reserved)
        return {column for column in found if column is not None and table.is_discrete(column)}

    def _free_columns(self, sheet: Sheet) -> list[str]:
        indexes = filter(row_ids.INDEX.fullmatch, sheet.table.columns)
        aside = {sheet.id_column, *indexes, *self._reserved_in(sheet.table)}
        return [column for column in sheet.table.columns if column not in aside]

    def _gather(self, sheet: Sheet, cells: pl.Series) -> pl.Series:
        places = pl.Series(sheet.places)
        return cells.gather(places.set(places < 0, None))

    def _places(self, sheet: Sheet, may_lack: bool, may_have_more: bool) -> np.ndarray:
        if sheet.places is None:
            row_ids.refuse_mixed_order(
                [one.rows for one in self if one.places is not None or one is sheet]
            )
            sheet.places = places = self.rows.places_in(sheet.rows)
            if self.rows.ids is None:
                sheet.rows.refuse_duplicates()
            if not (may_lack or self.allow_missing) and (places < 0).any():
                raise self.rows.unmatched(places, sheet.rows)
            if not (may_have_more or self.allow_missing) and (places >= 0).sum() < sheet.rows.count:
                raise sheet.rows.unmatched(sheet.rows.places_in(self.rows), self.rows)
        return sheet.places


def _only_array(table: Table) -> np.ndarray:
    if len(table.arrays) > 1:
        raise ValueError(f"{table.source} holds {examples(table.arrays)}. Pick one as FILE:NAME.")
    return next(iter(table.arrays.values()))
