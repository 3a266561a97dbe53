"""Write predictions as a table."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import polars as pl

from fusionkit.runtime.atomic import replacing

# A spreadsheet would run these. A sign before plain letters and digits, as in -1, is harmless.
_FORMULA = r"^([=@\t\r]|[+-].*[^\w.-]|[+-].*\n)"


def _frame(model: Any, probabilities: np.ndarray, ids: Sequence[Any] | pl.Series) -> pl.DataFrame:
    names = pl.Series([str(label) for label in model.classes_], dtype=pl.String)
    if model.task_.is_multilabel:
        predicted = pl.Series(
            ["|".join(names.filter(row)) for row in probabilities > 0.5], dtype=pl.String
        )
    else:
        predicted = names.gather(probabilities.argmax(axis=1))
    ids = (
        ids if isinstance(ids, pl.Series) else pl.Series("id", [str(one) for one in ids], pl.String)
    )
    columns = (pl.Series(f"p_{name}", column) for name, column in zip(names, probabilities.T))
    return pl.DataFrame([ids, predicted.rename("predicted"), *columns])


def write_predictions(
    destination: str | os.PathLike[str] | TextIO, model: Any, probabilities: np.ndarray, ids: Any
) -> None:
    """Write each row's id, predicted label and ``p_<class>`` for every class.

    A stream gets CSV. A path gets CSV, or TSV or Parquet by its suffix, atomically.
    """
    frame = _frame(model, probabilities, ids)
    if not isinstance(destination, str | os.PathLike):
        destination.write(_as_text(frame).write_csv())
        return
    suffix = Path(destination).suffix.lower()
    with replacing(destination) as draft, draft.open("wb") as file:
        if suffix in (".parquet", ".pq"):
            frame.write_parquet(file)
        else:
            _as_text(frame).write_csv(file, separator="\t" if suffix == ".tsv" else ",")


def _as_text(frame: pl.DataFrame) -> pl.DataFrame:
    """An apostrophe before whatever a spreadsheet would take for a formula."""
    header = pl.Series(frame.columns).str.replace(_FORMULA, "'$1")
    guarded = frame.with_columns(pl.col(pl.String).str.replace(_FORMULA, "'$1"))
    return guarded.rename(dict(zip(frame.columns, header)))
