"""Data frames as tables, and results as frames of the same library."""

from __future__ import annotations

from typing import Any

import narwhals.stable.v2 as nw
import polars as pl

from fusionkit.data.frames import is_pandas
from fusionkit.tables.table import Table


def table_of(frame: Any) -> Table:
    """A named index counts as columns, and categories are text."""
    if is_pandas(frame):
        columns = [_from_pandas(str(name), cells) for name, cells in _flat(frame).items()]
    else:
        columns = nw.from_native(frame, eager_only=True).to_polars().get_columns()
    if not len(frame):
        raise ValueError("The frame holds no rows.")
    words = (pl.Categorical, pl.Enum)
    cells = {c.name: c.cast(pl.String) if isinstance(c.dtype, words) else c for c in columns}
    return Table("The frame", cells)


def like_frame(result: pl.DataFrame, frame: Any) -> Any:
    """``result`` in the library of ``frame``. Columns that came from there get their types back."""
    table = table_of(frame)
    theirs = nw.from_native(_flat(frame) if is_pandas(frame) else frame, eager_only=True)
    columns = {}
    for cells in result:
        own = table.columns.get(table.find(cells.name) or "")
        if own is not None and _came_from(cells, own):
            first = own.arg_unique()
            places = cells.replace_strict(own.gather(first), first).to_numpy()
            columns[cells.name] = theirs[own.name][places]
        else:
            backend = theirs.implementation
            columns[cells.name] = nw.new_series(cells.name, cells.to_numpy(), backend=backend)
    parts = [nw.maybe_reset_index(cells.alias(name).to_frame()) for name, cells in columns.items()]
    return nw.concat(parts, how="horizontal").to_native()


def _came_from(cells: pl.Series, own: pl.Series) -> bool:
    """A result may reuse a column's name for values of its own."""
    is_alike = own.dtype == cells.dtype and not own.dtype.is_float()
    return is_alike and cells.is_in(own.implode(), nulls_equal=True).all()


def _flat(frame: Any) -> Any:
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(named) if named else frame


def _from_pandas(name: str, cells: Any) -> pl.Series:
    """Without pyarrow, which polars' own conversion needs."""
    if cells.dtype.kind == "M":
        return pl.Series(name, cells.to_numpy("datetime64[us]"))
    if cells.dtype.kind in "iuf":
        return pl.Series(name, (cells.astype(float) if cells.hasnans else cells).to_numpy())
    return pl.Series(
        name, cells.astype("string").to_numpy(object, na_value=None).tolist(), pl.String
    )
