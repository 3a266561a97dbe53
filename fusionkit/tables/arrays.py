"""NumPy and MATLAB files as tables."""

from __future__ import annotations

from typing import Any, BinaryIO

import numpy as np
import polars as pl
from scipy import io, sparse

from fusionkit.tables.table import Table

_AXES = {"classes": "classes", "views": "views", "view_names": "views"}


def load_numpy(file: BinaryIO) -> dict[str, np.ndarray]:
    loaded = np.load(file, allow_pickle=False)
    return {"values": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)


def load_matlab(file: BinaryIO) -> dict[str, np.ndarray]:
    variables = io.loadmat(file).items()
    return {name: _plain(value) for name, value in variables if not name.startswith("__")}


def _plain(value: Any) -> np.ndarray:
    if sparse.issparse(value):
        return value.toarray()
    if value.dtype == object and all(np.size(cell) <= 1 for cell in value.flat):
        cells = [cell.item() if cell.size else "" for cell in value.flat]
        return np.array(cells).reshape(value.shape)
    return value


def matlab_table(source: str, arrays: dict[str, np.ndarray]) -> Table:
    """MATLAB has no vectors: a 1 x n array is n rows or one row, as the other arrays show."""
    data = {name: array for name, array in arrays.items() if name.lower() not in _AXES}
    flat = {name: array[0] for name, array in data.items() if array.shape[:-1] == (1,)}
    lengths = {len(array) for array in (data | flat).values()}
    if len(lengths) > 1 and all(len(array) == 1 for array in data.values()):
        return array_table(source, arrays)
    if len(lengths) > 1:  # A single number beside many rows is a setting, not a column.
        flat |= {name: array.reshape(()) for name, array in data.items() if array.size == 1}
    table = array_table(source, arrays | flat)
    table.may_be_one_row = len(flat) == len(data) and len(table) > 1
    return table


def array_table(source: str, arrays: dict[str, np.ndarray]) -> Table:
    table = Table(source, {})
    for name, array in arrays.items():
        array = array[:, 0] if array.shape[1:] == (1,) else array
        if array.dtype.kind in "OV":
            raise ValueError(f"{source}: {name} is no plain array. Pick another as FILE:NAME.")
        if array.dtype.kind == "S":
            array = array.astype(str)
        if name.lower() in _AXES and array.size in array.shape:
            names = Table(source, {name: pl.Series(array.ravel())}).text(name)
            table.axis_names[_AXES[name.lower()]] = names.to_list()
        elif array.ndim == 1:
            table.columns[name] = pl.Series(array)
        elif array.ndim > 1:
            table.arrays[name] = array
    lengths = {name: len(data) for name, data in (table.columns | table.arrays).items()}
    if not any(lengths.values()):
        raise ValueError(f"{source} holds no rows.")
    if len(set(lengths.values())) > 1:
        raise ValueError(
            f"{source} holds arrays of several lengths, {lengths}. Pick one as FILE:NAME."
        )
    return table
