"""Read features, distances and kernels from their tables."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl

from fusionkit.data.arrays import read_square
from fusionkit.data.frames import is_free_text
from fusionkit.data.square import Square
from fusionkit.errors import examples
from fusionkit.tables.sheets import Sheet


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
    return [column for column in sheet.found(columns or ()) if not sheet.table.is_numeric(column)]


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
