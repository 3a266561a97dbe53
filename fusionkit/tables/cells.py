"""Text cells as numbers. Columns are taken together, since each call to polars has a fixed cost."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"]
_SPACES = " \u00a0\u2009\u202f'’"  # These set off thousands, and are never a decimal mark.
_NUMBER_LIKE = r"(?i)^\W*(\d[\d\We]*|inf|infinity)$"
_SAMPLE_CELLS = 1000  # Enough to tell whether most of a column is numbers.


def end_to_end(columns: Sequence[pl.Series]) -> pl.Series:
    """One column after another, so that a result reshapes to (columns, rows)."""
    return pl.concat(columns, rechunk=False)


def mostly_numbers(columns: Sequence[pl.Series]) -> np.ndarray:
    """For each column, whether at least half of the cells that aren't missing look like numbers."""
    if len(columns[0]) > _SAMPLE_CELLS:
        columns = [_sample(cells) for cells in columns]
    cells = end_to_end(columns).rechunk()
    is_number = cells.cast(pl.Float64, strict=False).is_not_nan().fill_null(False).to_numpy()
    votes = is_number.astype(int)
    rest = cells.filter(~is_number).str.strip_chars()
    votes[~is_number] = np.where(
        _is_missing(rest), 0, np.where(_matches(rest, _NUMBER_LIKE), 1, -1)
    )
    return votes.reshape(len(columns), -1).sum(axis=1) >= 0


def parse(columns: Sequence[pl.Series], may_use_commas: bool) -> list[tuple[np.ndarray, str]]:
    """Each column's numbers, and what is wrong with them if anything."""
    cells, shape = end_to_end(columns), (len(columns), -1)
    plain = cells.cast(pl.Float64, strict=False)
    is_odd = plain.is_null().to_numpy(writable=True)
    is_odd[is_odd] = ~_is_missing(cells.filter(is_odd).str.strip_chars())
    parsed = [(values, "") for values in plain.to_numpy().reshape(shape)]
    formatted = np.flatnonzero(is_odd.reshape(shape).any(axis=1) | may_use_commas).tolist()
    if formatted:
        again = _parse_formatted([columns[place] for place in formatted], may_use_commas)
        for place, result in zip(formatted, again):
            parsed[place] = result
    return parsed


def _sample(cells: pl.Series) -> pl.Series:
    cells = cells.drop_nulls()
    some = cells.gather_every(1 + len(cells) // _SAMPLE_CELLS)
    return some.extend_constant(None, _SAMPLE_CELLS - len(some))


def _is_missing(cells: pl.Series) -> np.ndarray:
    return cells.str.to_lowercase().is_in(MISSING).fill_null(True).to_numpy()


def _matches(cells: pl.Series, pattern: str) -> np.ndarray:
    return cells.str.contains(pattern).fill_null(False).to_numpy()


def _parse_formatted(
    columns: Sequence[pl.Series], may_use_commas: bool
) -> list[tuple[np.ndarray, str]]:
    """Numbers with percent signs, thousands or decimal commas. A column has one decimal mark."""
    cells, shape = end_to_end(columns).rechunk(), (len(columns), -1)
    cells = cells.str.strip_chars().str.replace_all("−", "-", literal=True)
    scale = np.where(_matches(cells, "%$"), 100.0, 1.0)
    bare, is_present = cells.str.strip_suffix("%").str.strip_chars_end(), ~_is_missing(cells)
    points, commas = (
        (_with_mark(bare, mark, grouping) / scale).reshape(shape) for mark, grouping in (".,", ",.")
    )
    return [
        _choose(*column, may_use_commas)
        for column in zip(columns, is_present.reshape(shape), points, commas)
    ]


def _with_mark(cells: pl.Series, mark: str, grouping: str) -> np.ndarray:
    """The cells read with this decimal mark, and NaN for those that can't be."""
    whole = rf"\d*|[1-9]\d{{0,2}}(([{grouping}]\d{{3}})+|([{_SPACES}]\d{{3}})+)"
    is_valid = _matches(cells, rf"(?i)^[+-]?(({whole})([{mark}]\d*)?(e[+-]?\d+)?|inf|infinity)$")
    digits = cells.str.replace_all(f"[{grouping}{_SPACES}]", "").str.replace(",", ".", literal=True)
    return np.where(is_valid, digits.cast(pl.Float64, strict=False).to_numpy(), np.nan)


def _choose(
    cells: pl.Series,
    is_present: np.ndarray,
    points: np.ndarray,
    commas: np.ndarray,
    may_use_commas: bool,
) -> tuple[np.ndarray, str]:
    readings = [(np.flatnonzero(is_present & np.isnan(one)), one) for one in (points, commas)]
    (bad, values), (other_bad, other) = sorted(readings, key=lambda reading: len(reading[0]))
    if len(bad):
        row = int(bad[0])
        return (
            values,
            f"data row {row + 1}: {cells[row].strip()!r} is not a number like the others.",
        )
    unclear = np.flatnonzero(is_present & (values != other))
    if len(other_bad) or not len(unclear):
        return values, ""
    if not may_use_commas and not _matches(cells, ",").any():
        return points, ""
    row = int(unclear[0])
    return values, (
        f"data row {row + 1}: {cells[row].strip()!r} may mean {values[row]:g} or {other[row]:g}. "
        "Save the file with commas between columns and no marks for thousands."
    )
