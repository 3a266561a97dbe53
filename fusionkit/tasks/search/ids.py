"""The ids of queries and documents: all text, or all whole numbers.

A table's ids stay in a polars series, since millions of Python strings would cost more than fusing
them. All others are a NumPy array, so that answering a query never imports polars.
"""

from __future__ import annotations

import array
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fusionkit.data.groups import row_groups

if TYPE_CHECKING:
    import narwhals.stable.v2 as nw
    import polars as pl

Id: TypeAlias = str | int
Ids: TypeAlias = "np.ndarray | pl.Series"

_KEY_BYTES = 8
"""An id of up to this length fits in one whole number."""


def read_ids(ids: list[Any], owner: str) -> np.ndarray:
    """Plain strings, or int64; never a mixture, in which 7 and "7" would be two documents."""
    types = set(map(type, ids))
    if all(issubclass(its, str) for its in types):
        return np.fromiter(ids if types == {str} else map(str.__str__, ids), object, len(ids))
    if bool in types or not all(issubclass(its, int | np.integer) for its in types):
        raise TypeError(
            f"{owner} has ids that are missing, or not all text, or not all whole numbers."
        )
    try:
        return np.asarray(array.array("q", ids))  # NumPy would wrap a large uint64 around.
    except OverflowError:
        raise ValueError(f"{owner} has ids too large for int64. Give the ids as text.") from None


def read_id_column(column: nw.Series[Any], owner: str) -> pl.Series:
    """The same for a column of any table."""
    import polars as pl

    native = column.to_native()
    is_typed = isinstance(native, pl.Series) and native.dtype in (pl.String, pl.Int64)
    if is_typed and not native.has_nulls():
        return native
    return as_series(read_ids(column.to_list(), owner))


def as_series(ids: Ids) -> pl.Series:
    import polars as pl

    if isinstance(ids, np.ndarray) and ids.dtype == object:
        return pl.Series(ids.tolist(), dtype=pl.String)
    return pl.Series(ids)


def as_list(ids: Ids) -> list[Id]:
    return ids.tolist() if isinstance(ids, np.ndarray) else ids.to_list()


def concat(parts: Sequence[Ids]) -> Ids:
    """One part after another. An empty part has no say in the type."""
    filled: list[Any] = [part for part in parts if len(part)] or [parts[0]]
    if any(isinstance(part, np.ndarray) for part in filled):
        return np.concat([p if isinstance(p, np.ndarray) else p.to_numpy() for p in filled])
    import polars as pl

    return pl.concat(filled)


def sort_keys(ids: Ids, starts: np.ndarray) -> np.ndarray:
    """Whole numbers that, within each query, sort as the ids do as text."""
    if isinstance(ids, np.ndarray):
        keys: list[int] = []
        for start, end in itertools.pairwise(starts):
            listed = ids[start:end].tolist()
            key_of = dict(zip(sorted(set(listed), key=str), itertools.count()))
            keys += map(key_of.__getitem__, listed)
        return np.array(keys, np.intp)
    import polars as pl

    text = ids.cast(pl.String)
    padded = text.str.pad_end(_KEY_BYTES, "\0")
    if (padded.str.len_bytes() > _KEY_BYTES).any() or text.str.ends_with("\0").any():
        table = pl.DataFrame({"id": text, "query": row_groups(starts)})
        return table.select(pl.col("id").rank("dense").over("query"))["id"].to_numpy()
    # Far quicker: a short id's own bytes are such a number.
    return padded.cast(pl.Binary).bin.reinterpret(dtype=pl.UInt64, endianness="big").to_numpy()
