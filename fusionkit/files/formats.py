"""Read a file of any supported format as a table."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import io, sparse

from fusionkit.errors import unknown
from fusionkit.files.delimited import read_delimited
from fusionkit.files.table import Table

_AXES = {"classes": "classes", "views": "views", "view_names": "views"}


def split_key(source: str | os.PathLike[str]) -> tuple[str, str | None]:
    """``file.npz:key`` as the path and the name of one array in it."""
    found = re.fullmatch(r"(.+\.(?:npz|mat)):(.+)", os.fspath(source), re.IGNORECASE)
    return (found[1], found[2]) if found else (os.fspath(source), None)


def read_table(source: str | os.PathLike[str], header: bool | None = None) -> Table:
    """Read Parquet, ``.npy``, ``.npz`` or ``.mat``, by the suffix; anything else as CSV or TSV.

    ``file.npz:key`` and ``file.mat:key`` take one array alone.
    """
    path, key = split_key(source)
    suffix = Path(path).suffix.lower()
    if suffix in (".xls", ".xlsx", ".ods", ".gz", ".zip", ".pkl"):
        raise ValueError(f"{path}: fusionkit reads CSV, TSV, Parquet, .npy, .npz and .mat files.")
    if suffix not in _BINARY:
        try:
            return read_delimited(path)
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"{path} can't be read as a table: {_first_line(error)}") from None
    with open(path, "rb") as file:
        try:
            content = _BINARY[suffix](file)
        except MemoryError:
            raise
        except Exception as error:  # Each library has its own errors for a damaged file.
            raise ValueError(f"{path} can't be read as {suffix}: {_first_line(error)}") from None
    if key is not None and key not in content:
        raise ValueError(f"{path}: {unknown('array', key, content)}")
    return _table(os.fspath(source), content if key is None else {"values": content[key]})


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _parquet(file: Any) -> dict[str, Any]:
    columns = pl.read_parquet(file).to_dict()
    # pandas stores an unnamed index under this name.
    return {name.replace("__index_level_0__", ""): cells for name, cells in columns.items()}


def _numpy(file: Any) -> dict[str, Any]:
    loaded = np.load(file, allow_pickle=False)
    return {"values": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)


def _matlab(file: Any) -> dict[str, Any]:
    arrays = io.loadmat(file, simplify_cells=True).items()
    return {
        name: array.toarray() if sparse.issparse(array) else array
        for name, array in arrays
        if not name.startswith("__")
    }


_BINARY = {".parquet": _parquet, ".pq": _parquet, ".npy": _numpy, ".npz": _numpy, ".mat": _matlab}


def _table(source: str, content: dict[str, Any]) -> Table:
    table = Table(source, {})
    for name, data in content.items():
        if isinstance(data, pl.Series):
            table.columns[name] = data
            continue
        array = np.asarray(data)
        array = array[:, 0] if array.shape[1:] == (1,) else array
        if array.dtype.kind in "SO":
            array = array.astype(str)
        if name.lower() in _AXES and array.ndim == 1:
            names = Table(source, {name: pl.Series(array)}).text(name)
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
