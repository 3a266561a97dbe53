"""One file as named columns, which become numbers or labels only when asked."""

from __future__ import annotations

import attrs
import numpy as np
import polars as pl

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"]
_EXPONENT = r"([eE][+-]?\d+)?$"
_WITH_POINT = r"^[+-]?(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?" + _EXPONENT
_WITH_COMMA = r"^[+-]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?" + _EXPONENT


@attrs.define(eq=False, slots=False)
class Table:
    """The content of a file. A text file's cells are all kept as text, so ``007`` stays ``007``."""

    source: str
    columns: dict[str, pl.Series]
    arrays: dict[str, np.ndarray] = attrs.field(factory=dict)
    """From an array file, whatever has more than one dimension."""
    axis_names: dict[str, list[str]] = attrs.field(factory=dict)
    """From an array file, the ``"views"`` and ``"classes"`` of those arrays, if it names them."""
    may_use_commas: bool = False
    """Whether the file's separator suggests a place where the decimal mark is a comma."""
    _cache: dict[str, tuple[np.ndarray, str]] = attrs.field(factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(next(iter((self.columns | self.arrays).values())))

    def find(self, name: str | None) -> str | None:
        """The column with this name, or else the only one that differs just in letter case."""
        if name is None or name in self.columns:
            return name
        alike = [column for column in self.columns if column.casefold() == name.casefold()]
        return alike[0] if len(alike) == 1 else None

    def text(self, column: str) -> pl.Series:
        """A column as text, with null for an empty cell. Whole numbers lose their ``.0``."""
        cells = self.columns[column]
        if cells.dtype.is_float():
            cells = cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        return cells.cast(pl.String).str.strip_chars().replace("", None)

    def numbers(self, column: str) -> np.ndarray:
        """A column as floats, with NaN for a missing cell, or an error that names the bad one."""
        values, problem = self._parsed(self.find(column) or column)
        if problem:
            raise ValueError(f"{self.source}, column {column!r}, {problem}")
        return values

    def is_numeric(self, column: str) -> bool:
        """Whether most of the cells are numbers. A stray word among them is an error, not text."""
        cells = self.columns[column]
        if cells.dtype != pl.String:
            return cells.dtype.is_numeric()
        cells = cells.drop_nulls()
        some = cells.gather_every(1 + len(cells) // 1000).str.strip_chars()
        some = some.filter(~some.str.to_lowercase().is_in(_MISSING))
        return 2 * some.str.contains(r"^\W*\d[\d\WeE]*$").sum() >= len(some)

    def is_discrete(self, column: str) -> bool:
        """Whether a column holds words or whole numbers, as ids, folds and labels do."""
        if not self.is_numeric(column):
            return True
        values = self._parsed(column)[0]
        return np.array_equal(values, np.rint(values), equal_nan=True)

    def _parsed(self, column: str) -> tuple[np.ndarray, str]:
        if column not in self._cache:
            self._cache[column] = _parse(self.columns[column], self.may_use_commas)
        return self._cache[column]


def _parse(cells: pl.Series, may_use_commas: bool) -> tuple[np.ndarray, str]:
    """The numbers, and what is wrong with them if anything. A column has one decimal mark."""
    plain = cells.cast(pl.Float64, strict=False)
    is_text = cells.dtype == pl.String
    if not is_text or (plain.null_count() == cells.null_count() and not may_use_commas):
        return plain.to_numpy(), ""
    cells = cells.str.strip_chars().str.replace("−", "-", literal=True)
    cells = cells.set(cells.str.to_lowercase().is_in(_MISSING).fill_null(False), None)
    scale = np.where(cells.str.ends_with("%").fill_null(False).to_numpy(), 100.0, 1.0)
    bare = cells.str.strip_suffix("%").str.strip_chars_end()
    readings = []
    for pattern, grouping, mark in ((_WITH_POINT, ",", "."), (_WITH_COMMA, ".", ",")):
        digits = bare.str.replace_all(grouping, "", literal=True).str.replace(
            mark, ".", literal=True
        )
        values = digits.cast(pl.Float64, strict=False)
        is_bad = cells.is_not_null() & (values.is_null() | ~bare.str.contains(pattern))
        readings.append((is_bad.arg_true(), values.to_numpy() / scale))
    (bad, values), (other_bad, other) = sorted(readings, key=lambda reading: len(reading[0]))
    if len(bad):
        return values, f"data row {bad[0] + 1}: {cells[bad[0]]!r} is not a number like the others."
    if not len(other_bad) and len(unclear := np.flatnonzero(np.abs(values - other) > 0)):
        row = int(unclear[0])
        return values, (
            f"data row {row + 1}: {cells[row]!r} may mean {values[row]:g} or {other[row]:g}. "
            "Save the file with commas between columns and no marks for thousands."
        )
    return values, ""
