"""Find each table's ids, and join tables by them."""

from __future__ import annotations

import re

import attrs
import numpy as np
import polars as pl

from fusionkit.errors import examples, unknown
from fusionkit.files.names import words
from fusionkit.files.table import Table

INDEX = re.compile(r"|index|row|unnamed: 0|\.\.\.1", re.IGNORECASE)
"""What programs call the row numbers that they add when saving."""
_ID = re.compile(
    r"(?i:(.*[\W_])?(ids?|uid|uuid)|id[\W_].*|key|name|sample|image|file(name)?)|.*[a-z](Id|ID)"
)
_GUARD = r"^'([=+@-])"


def is_id_name(column: str) -> bool:
    return bool(_ID.fullmatch(column) or INDEX.fullmatch(column))


def find_id_column(
    table: Table, given: str | None, known: str | None, taken: set[str]
) -> str | None:
    """The column ``given``, or named like the one ``known`` from another table, or like an id."""
    if given is not None and not table.find(given) and not table.arrays and len(table.columns) > 1:
        raise ValueError(f"{table.source}: {unknown('id column', given, table.columns)}")
    if found := table.find(given) or table.find(
        known if known and not INDEX.fullmatch(known) else None
    ):
        return found
    free = [column for column in table.columns if column not in taken]
    indexes = list(filter(INDEX.fullmatch, free))
    named = sorted(filter(_ID.fullmatch, free), key=lambda column: column.lower() != "id")
    # Failing a telling name, a first column of different words or whole numbers will do.
    first = [column for column in free if column not in indexes][:1]
    if named or len(table.columns) + len(table.arrays) == 1:
        first = []
    choices = [
        column for column in named + first if "id" in words(column) or table.is_discrete(column)
    ]
    distinct = [c for c in choices if table.columns[c].n_unique() > 0.9 * len(table)]
    return next(iter(distinct + [column for column in choices if column in named] + indexes), None)


@attrs.frozen(eq=False)
class Rows:
    """The rows of a table, or of several joined. ``ids`` is None where they have only an order."""

    source: str
    count: int
    ids: pl.Series | None

    @classmethod
    def of(cls, table: Table, id_column: str | None) -> Rows:
        if id_column is None:
            return cls(table.source, len(table), None)
        ids = table.text(id_column).str.replace(_GUARD, "$1")
        where = f"{table.source}, column {id_column!r}"
        if ids.has_nulls():
            raise ValueError(
                f"{where}, data row {ids.is_null().arg_true()[0] + 1}: the id is empty."
            )
        return cls(where, len(table), ids)

    def refuse_duplicates(self) -> None:
        if self.ids is not None and self.ids.n_unique() < self.count:
            repeated = self.ids.filter(self.ids.is_duplicated()).unique(maintain_order=True)
            raise ValueError(f"{self.source} has duplicate ids: {examples(repeated)}.")

    def places_in(self, other: Rows) -> np.ndarray:
        """Where each of these rows stands in ``other``; -1 if it is not there."""
        if self.ids is None or other.ids is None:
            if self.count != other.count:
                raise ValueError(
                    f"{self.source} has {self.count:,} rows and {other.source} has "
                    f"{other.count:,}, with no ids to join them by."
                )
        elif not self.ids.equals(other.ids):
            other.refuse_duplicates()
            numbered = other.ids.to_frame("id").with_row_index("place")
            joined = self.ids.to_frame("id").join(numbered, "id", "left", maintain_order="left")
            return joined["place"].cast(pl.Int64).fill_null(-1).to_numpy()
        return np.arange(self.count)

    def unmatched(self, places: np.ndarray, other: Rows) -> ValueError:
        assert self.ids is not None
        return ValueError(
            f"{self.source} has ids that {other.source} lacks: "
            f"{examples(self.ids.filter(places < 0))}."
        )


def unite(tables: list[Rows], allow_missing: bool) -> Rows:
    """The rows of the first table with ids; if allowed, followed by those that only others have."""
    whole = next((rows for rows in tables if rows.ids is not None), tables[0])
    whole.refuse_duplicates()
    if whole.ids is None or not allow_missing:
        return whole
    ids = pl.concat([rows.ids for rows in tables if rows.ids is not None])
    return Rows(whole.source, ids.n_unique(), ids.unique(maintain_order=True))


def refuse_mixed_order(tables: list[Rows]) -> None:
    """A table without ids can only be joined if the others agree on one order."""
    for nameless in (rows for rows in tables if rows.ids is None):
        orders = [
            rows.ids for rows in tables if rows.ids is not None and rows.count == nameless.count
        ]
        if not all(ids.equals(orders[0]) for ids in orders):
            raise ValueError(
                f"{nameless.source} has no ids, and the other files differ in their rows."
            )
