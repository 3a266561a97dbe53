"""Long tables, which have a row for each sample and view: stack them, and pivot them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from fusionkit.errors import examples
from fusionkit.tables.cells import as_text


def stacked(parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Frames end to end. A column whose type differs among them becomes text."""
    mixed = {name for part in parts for name in part.columns if _n_types(parts, name) > 1}
    alike = [part.with_columns(as_text(c) for c in part if c.name in mixed) for part in parts]
    return pl.concat(alike, how="diagonal")


def _n_types(parts: Sequence[pl.DataFrame], name: str) -> int:
    return len({part[name].dtype for part in parts if name in part.columns})


def number_rows(key: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Each row's sample, numbered in the order in which they come; and each sample's first row."""
    own = key.with_row_index("row").select(pl.col("row").first().over(key.columns))
    first, samples = np.unique(own.to_series().to_numpy(), return_inverse=True)
    return samples, first


def pivot(
    values: np.ndarray, samples: np.ndarray, ids: pl.Series, *axes: tuple[pl.Series, Sequence[Any]]
) -> np.ndarray:
    """(samples, *axes), with NaN where there is no value. Two values for one place are refused.

    Each axis is the name that each value has on it, and all its names in order. ``ids`` names
    the samples.
    """
    places = [
        own.replace_strict(list(names), range(len(names)), return_dtype=pl.Int64).to_numpy()
        for own, names in axes
    ]
    result = np.full((len(ids), *(len(names) for _, names in axes)), np.nan)
    flat = np.ravel_multi_index((samples, *places), result.shape)
    if len(repeated := np.flatnonzero(np.bincount(flat, minlength=1)[flat] > 1)):
        row = int(repeated[0])
        raise ValueError(
            f"{examples([own[row] for own, _ in axes[:1]])} has more than one value for "
            f"{ids[int(samples[row])]}. Remove the repeated rows."
        )
    result.flat[flat] = values
    return result
