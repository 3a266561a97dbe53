"""A table with the account of its columns, lined up with the rows that all the files share."""

from __future__ import annotations

from collections.abc import Iterable

import attrs
import numpy as np
import polars as pl

from fusionkit.errors import examples
from fusionkit.tables.table import Table


@attrs.define(eq=False)
class Sheet:
    """One file as it is being read. Its "common rows" are those of all the files, once joined."""

    table: Table
    name: str = ""
    """What the user called the file, or else its stem."""
    key: list[str] = attrs.Factory(list)
    keys: pl.DataFrame | None = None
    """The key's columns, with a row for each of the ``ids``."""
    ids: pl.Series | None = None
    """The distinct values of the key, in the order in which they first come."""
    id_of_row: np.ndarray | None = None
    """Where rows repeat an id: each row's place in ``ids``."""
    places: np.ndarray = attrs.field(init=False)
    """For each common row, its place in ``ids`` or in the table; -1 if it is not there."""
    roles: dict[str, str] = attrs.Factory(dict)
    """What each column is used as, or why it is set aside."""
    judges: list[str] = attrs.Factory(list)
    """The columns that are known to hold votes, where all the views do."""

    def __len__(self) -> int:
        return len(self.table if self.ids is None else self.ids)

    @property
    def source(self) -> str:
        return self.table.source

    @property
    def free(self) -> list[str]:
        """The columns that have no role yet."""
        return [column for column in self.table.columns if column not in self.roles]

    def found(self, names: Iterable[str | None]) -> list[str]:
        """Those of the names that the table has, as it spells them."""
        return [column for column in map(self.table.find, names) if column is not None]

    def assign(self, columns: Iterable[str], role: str) -> None:
        self.roles |= dict.fromkeys(columns, role)

    def set_key(self, columns: list[str]) -> None:
        self.key = columns
        self.assign(columns, "key")

    def set_aside(self, columns: Iterable[str], reason: str) -> None:
        self.assign(columns, f"set aside ({reason})")

    def take(self, values: np.ndarray) -> np.ndarray:
        """Numbers for the common rows: NaN where the table lacks one, and the mean of repeats."""
        if self.id_of_row is not None:
            sums, counts = np.zeros((2, len(self), *values.shape[1:]))
            np.add.at(sums, self.id_of_row, np.where(np.isnan(values), 0, values))
            np.add.at(counts, self.id_of_row, ~np.isnan(values))
            values = sums / np.where(counts, counts, np.nan)
        taken = values[self.places]
        if (self.places < 0).any():
            taken = taken.astype(float)
            taken[self.places < 0] = np.nan
        return taken

    def text(self, column: str) -> pl.Series:
        """A column's text for the common rows. The repeats of a row must agree on it."""
        cells = self.table.text(column)
        if self.id_of_row is not None:
            each = cells.gather(np.unique(self.id_of_row, return_index=True)[1])
            if cells.ne_missing(each.gather(self.id_of_row)).any():
                raise ValueError(f"{self.source}: rows with one id differ in {column!r}.")
            cells = each
        places = pl.Series(self.places)
        return cells.gather(places.set(places < 0, None))

    def account(self) -> str:
        """One line on every row and column."""
        by_role: dict[str, list[str]] = {}
        for column in (*self.table.columns, *self.table.arrays):
            by_role.setdefault(self.roles.get(column, "set aside (not needed)"), []).append(column)
        rows = f"{len(self.table):,} rows" + ("" if self.key else " by position")
        if self.id_of_row is not None:
            rows += f", averaged into {len(self):,}"
        if spare := len(self) - np.count_nonzero(self.places >= 0):
            rows += f", {spare:,} set aside (not among the ids in use)"
        columns = (f"{role}: {examples(names)}" for role, names in by_role.items())
        return f"{self.source}: " + "; ".join([rows, *self.table.set_aside, *columns])
