"""Open the files of one command, line up their rows, and read features, distances and kernels."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import polars as pl

from fusionkit.data.arrays import read_square
from fusionkit.data.frames import is_free_text, is_table
from fusionkit.data.square import Square
from fusionkit.errors import examples, unknown
from fusionkit.interfaces.task import MANY_VALUES
from fusionkit.tables.formats import read_table
from fusionkit.tables.frames import table_of
from fusionkit.tables.joins import join
from fusionkit.tables.keys import find_keys, ids_of, series_and_time
from fusionkit.tables.names import view_names
from fusionkit.tables.options import Options, Source
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.table import Table
from fusionkit.tables.times import holds_dates, read_times

Sources = Sequence[Source] | Mapping[str, Source]


def named(sources: Sources) -> dict[str, Any]:
    """Paths, or data frames, by name."""
    if isinstance(sources, Mapping):
        return {name: its if is_table(its) else os.fspath(its) for name, its in sources.items()}
    is_one = isinstance(sources, str | os.PathLike) or is_table(sources)
    listed: Sequence[Any] = [sources] if is_one else sources
    paths = [f"frame {n}" if is_table(its) else os.fspath(its) for n, its in enumerate(listed, 1)]
    return named(dict(zip(view_names(paths), listed))) if paths else {}


def open_sheet(source: Source, options: Options, name: str = "") -> Sheet:
    if is_table(source):
        return Sheet(table_of(source), name)
    return Sheet(read_table(source, options.has_header(source)), name)


@attrs.define(eq=False)
class Inputs:
    """Sheets by view name, and those that hold only labels or groups."""

    scores: dict[str, Sheet]
    features: dict[str, Sheet]
    distances: dict[str, Sheet]
    kernels: dict[str, Sheet]
    labels: list[Sheet] = attrs.Factory(list)
    groups: list[Sheet] = attrs.Factory(list)
    ids: pl.Series = attrs.field(init=False)
    keys: pl.DataFrame = attrs.field(init=False)

    @classmethod
    def open(cls, options: Options, *sources: Sources) -> Inputs:
        parts = [{n: open_sheet(path, options, n) for n, path in named(s).items()} for s in sources]
        if not any(parts):
            raise ValueError("No input: give score files, or features, distances or kernels.")
        scores, features, distances, kernels = parts
        return cls(scores, features, distances, kernels)

    @property
    def parts(self) -> list[dict[str, Sheet]]:
        return [self.scores, self.features, self.distances, self.kernels]

    @property
    def views(self) -> list[Sheet]:
        return [sheet for part in self.parts for sheet in part.values()]

    @property
    def sheets(self) -> list[Sheet]:
        return [*self.views, *self.labels, *self.groups]

    @property
    def has_ids(self) -> bool:
        return any(sheet.key for sheet in self.sheets)

    def having(self, name: str, what: str) -> dict[Sheet, str]:
        """The sheets with this column, of which there must be one, and how each spells it."""
        found = {sheet: column for sheet in self.sheets for column in sheet.found([name])}
        if not found:
            raise ValueError(unknown(what, name, {c for s in self.sheets for c in s.table.columns}))
        return found

    def join(
        self,
        options: Options,
        key: Sequence[str],
        data: Sequence[str],
        time: str | None = None,
        groups: str | None = None,
    ) -> None:
        """Join by the ``key`` of earlier files if it is there, never by a column of ``data``.

        The columns of ``time`` and ``groups`` may make up a key where there is no other.
        """
        for sheet in self.sheets:
            sheet.set_aside(sheet.found(options.ignore), "as asked")
        data = [*data, *options.score_columns, *options.confidence]
        columns = {column for sheet in self.sheets for column in sheet.found(data)}
        # Among features, the name of a series is one of them.
        panel = [] if self.features else series_and_time(self.sheets, columns, time, groups)
        find_keys(self.sheets, options, key, columns, panel)
        leading = list(next(part for part in self.parts if part).values())
        self.keys = join(leading, self.views[len(leading) :], self.labels, self.groups, options)
        self.ids = ids_of(self.keys)

    def claim(self, name: str | None, role: str) -> None:
        """Give a column this role in every file that has it. It may be of the key as well."""
        for sheet in self.sheets:
            for column in sheet.found([name]):
                sheet.assign([column], f"key and {role}" if column in sheet.key else role)

    def read_time(self, name: str, is_labeled: np.ndarray) -> np.ndarray:
        """The labelled rows' times, from the first file that has them all."""
        for sheet, column in self.having(name, "time column").items():
            times = sheet.take(read_times(sheet.table, column))
            if not (lacking := np.isnan(times) & is_labeled).any():
                are_dates = holds_dates(sheet.table, column)
                return times[is_labeled].astype("datetime64[us]" if are_dates else float)
        raise ValueError(f"{sheet.source} gives no time for {examples(self.ids.filter(lacking))}.")

    def read_groups(self, name: str | None, is_labeled: np.ndarray) -> np.ndarray:
        """The labelled rows' groups, from a column of any file or from a file of their own."""
        if name is None:
            sheet = self.groups[0]
            free = [c for c in sheet.free if not sheet.table.text(c).has_nulls()] or sheet.free
            if len(free) != 1:
                raise ValueError(
                    f"{sheet.source} must have one column of groups; found {examples(free)}."
                )
            holders = {sheet: free[0]}
            sheet.assign(free, "groups")
        else:
            holders = self.having(name, "file or column of groups:")
        sheet, column = next(iter(holders.items()))
        groups = sheet.text(column)
        if (lacking := groups.is_null() & pl.Series(is_labeled)).any():
            raise ValueError(
                f"{sheet.source} gives no group for {examples(self.ids.filter(lacking))}."
            )
        return groups.filter(is_labeled).rank("dense").to_numpy()


def find_features(sheet: Sheet) -> list[str] | None:
    """Every free column but free text; None for an array."""
    if sheet.table.arrays:
        return None
    text = [
        c for c in categorical(sheet, sheet.free) if is_free_text(sheet.table.text(c).to_numpy())
    ]
    sheet.set_aside(text, "free text")
    if not sheet.free:
        raise ValueError(f"{sheet.source} has no features, only {examples(sheet.table.columns)}.")
    return sheet.free


def categorical(sheet: Sheet, columns: list[str] | None) -> list[str]:
    return [column for column in sheet.found(columns or ()) if _is_category(sheet.table, column)]


def _is_category(table: Table, column: str) -> bool:
    """Words; or a few whole numbers that repeat, among which is one such as ``3+``."""
    if not table.is_numeric(column):
        return True
    if not table.problem(column) or not table.is_discrete(column):
        return False
    return len(table.distinct(column)) <= min(MANY_VALUES, len(table) / 2)


def read_features(sheet: Sheet, columns: list[str] | None, words: list[str]) -> Any:
    """A matrix, or a frame if some columns are ``words``."""
    table = sheet.table
    if table.arrays:
        return sheet.take(_only_array(sheet, "features"))
    columns = columns or sheet.free
    if lacking := [column for column in columns if table.find(column) is None]:
        raise ValueError(f"{table.source} lacks the features {examples(lacking)}.")
    numeric = [column for column in columns if column not in words]
    sheet.assign(sheet.found(numeric), "features")
    table.take_as_words(sheet.found(words))
    sheet.assign(sheet.found(words), "categorical features")
    cells: dict[str, Any] = {name: sheet.text(own) for name, own in zip(words, sheet.found(words))}
    if numeric:
        matrix = sheet.take(table.matrix(sheet.found(numeric)))
        if not words:
            return matrix
        cells |= zip(numeric, matrix.T)
    return pl.DataFrame({column: cells[column] for column in columns})


def read_pairs(sheet: Sheet, noun: str) -> Square:
    """The common rows of a matrix that may cover more. Columns are matched to rows by name."""
    table, ids = sheet.table, sheet.ids
    if table.arrays:
        matrix = _only_array(sheet, f"{noun}s")
    else:
        columns = sheet.free if ids is None else ids.to_list()
        if lacking := [column for column in columns if table.find(column) is None]:
            raise ValueError(f"{table.source} has rows, but no columns, for {examples(lacking)}.")
        sheet.assign(sheet.found(columns), f"{noun}s")
        matrix = table.matrix(sheet.found(columns))
    if matrix.shape != (len(sheet),) * 2 or (sheet.places < 0).any():
        raise ValueError(f"{table.source} must be square, over all the rows; it is {matrix.shape}.")
    names = np.arange(len(table)) if ids is None else np.array(ids.to_list())
    return Square(read_square(table.source, matrix, noun).matrix, sheet.places, names)


def _only_array(sheet: Sheet, role: str) -> np.ndarray:
    arrays = sheet.table.arrays
    if len(arrays) > 1:
        raise ValueError(f"{sheet.source} holds {examples(arrays)}. Pick one as FILE:NAME.")
    sheet.assign(arrays, role)
    return next(iter(arrays.values()))
