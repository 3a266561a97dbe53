"""Read a file of any supported format as a table."""

from __future__ import annotations

import functools
import io
import json
import os
import re
from pathlib import Path

import fastexcel
import numpy as np
import polars as pl

from fusionkit.errors import examples, unknown
from fusionkit.tables.arrays import array_table, load_matlab, load_numpy, matlab_table
from fusionkit.tables.delimited import read_delimited
from fusionkit.tables.extract import find_table
from fusionkit.tables.grid import Grid
from fusionkit.tables.table import Table
from fusionkit.tables.text import plain_lines, read_bytes, reading

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_ARRAYS = {
    ".npy": (load_numpy, array_table),
    ".npz": (load_numpy, array_table),
    ".mat": (load_matlab, matlab_table),
}
_UNREAD = (".zip", ".pkl", ".pickle", ".bz2", ".xz", ".json")


def split_key(source: str | os.PathLike[str]) -> tuple[str, str | None]:
    """``file.npz:key`` as the path and the name of one array or sheet in it."""
    suffixes = "|".join(map(re.escape, (".npz", ".mat", *_WORKBOOKS)))
    found = re.fullmatch(rf"(.+(?:{suffixes})):(.+)", os.fspath(source), re.IGNORECASE)
    return (found[1], found[2]) if found else (os.fspath(source), None)


def read_table(source: str | os.PathLike[str], header: bool | None = None) -> Table:
    """Read ``source`` as Parquet, Excel, JSON lines, NumPy or MATLAB by its suffix, or as text.

    ``FILE:NAME`` takes one array or sheet. ``header`` says whether text or a sheet starts with the
    columns' names; by default its first row must show that.
    """
    source = os.fspath(source)
    path, key = split_key(source)
    suffix = Path(path.lower().removesuffix(".gz")).suffix
    if suffix in _UNREAD:
        raise ValueError(
            f"{path}: fusionkit reads CSV and other delimited text, Excel, JSON lines (.jsonl), "
            "Parquet, .npy, .npz and .mat files."
        )
    data = read_bytes(path)
    if suffix in _ARRAYS:
        load, as_table = _ARRAYS[suffix]
        with reading(path, suffix):
            arrays = load(io.BytesIO(data))
        if key is not None and key not in arrays:
            raise ValueError(f"{path}: {unknown('array', key, arrays)}")
        return as_table(source, arrays if key is None else {"values": arrays[key]})
    if suffix in _WORKBOOKS:
        return find_table(_worksheet(source, data, key), header)
    if suffix in (".parquet", ".pq", ".jsonl", ".ndjson"):
        with reading(path, suffix):
            columns = _parquet(data) if suffix in (".parquet", ".pq") else _json_lines(data)
        return _typed_table(source, columns)
    with reading(path, "a table", pl.exceptions.PolarsError):
        return find_table(read_delimited(source, plain_lines(path, data)), header)


def _worksheet(source: str, data: bytes, name: str | None) -> Grid:
    with reading(source, "a workbook"):
        book = fastexcel.read_excel(data)
        load = functools.partial(book.load_sheet, header_row=None, skip_rows=0)
        sheets = {one: load(one, dtypes="string").to_polars() for one in book.sheet_names}
    if name is not None and name not in sheets:
        raise ValueError(f"{source}: {unknown('sheet', name, sheets)}")
    filled = [one for one, cells in sheets.items() if len(cells) and name in (None, one)]
    if not filled:
        raise ValueError(f"{source} is empty.")
    if len(filled) > 1:
        raise ValueError(f"{source} has the sheets {examples(filled)}. Pick one as FILE:SHEET.")
    text, numbers = sheets[filled[0]], load(filled[0], dtypes="float").to_polars()
    cells = pl.DataFrame(list(map(_unrounded, text, numbers)))
    return Grid(source, cells, np.full(len(cells), cells.width), np.arange(len(cells)) + 1)


def _unrounded(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """fastexcel rounds a number to nine decimals when it gives it as text."""
    is_rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(is_rounded, text)


def _json_lines(data: bytes) -> dict[str, pl.Series]:
    return pl.read_ndjson(io.BytesIO(data), infer_schema_length=None).to_dict()


def _parquet(data: bytes) -> dict[str, pl.Series]:
    """The columns, with pandas' index first. An index that is a range is only in the metadata."""
    columns = pl.read_parquet(data).to_dict()
    pandas = json.loads(pl.read_parquet_metadata(io.BytesIO(data)).get("pandas", "{}"))
    n_rows = len(next(iter(columns.values()), ()))
    index: dict[str, pl.Series] = {}
    for level in pandas.get("index_columns", []):
        if isinstance(level, str):
            if level in columns:
                index["" if level == "__index_level_0__" else level] = columns.pop(level)
        elif level["name"] is not None or (level["start"], level["step"]) != (0, 1):
            values = np.arange(level["start"], level["stop"], level["step"])
            # Other tools keep the metadata when they drop rows, and then it says nothing of them.
            if len(values) == n_rows:
                index["" if level["name"] is None else str(level["name"])] = pl.Series(values)
    return index | columns


def _typed_table(source: str, columns: dict[str, pl.Series]) -> Table:
    """Categories become text, and each item of a record or a list gets a column."""
    table = Table(source, {})
    if not any(map(len, columns.values())):
        raise ValueError(f"{source} holds no rows.")
    for name, cells in columns.items():
        if isinstance(cells.dtype, pl.Struct):
            fields = {f"{name}_{field.name}": field for field in cells.struct.unnest()}
            table.columns |= _typed_table(source, fields).columns
        elif cells.dtype.is_nested():
            lists = cells.arr.to_list() if isinstance(cells.dtype, pl.Array) else cells
            lengths = lists.list.len().drop_nulls().unique()
            if len(lengths) != 1 or not lengths[0]:
                raise ValueError(f"{source}, column {name!r}, holds lists of unequal length.")
            items = {f"{name}_{place}": lists.list.get(place) for place in range(lengths[0])}
            table.columns |= _typed_table(source, items).columns
        elif isinstance(cells.dtype, pl.Categorical | pl.Enum):
            table.columns[name] = cells.cast(pl.String)
        else:
            table.columns[name] = cells
    return table
