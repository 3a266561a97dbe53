"""Write predictions as a table."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import polars as pl

from fusionkit.runtime.atomic import replacing
from fusionkit.tables.forms import form_of
from fusionkit.tables.template import Template

# A spreadsheet would run these. A sign before plain letters and digits, as in -1, is harmless.
_FORMULA = r"^([=@\t\r]|[+-].*[^\w.-]|[+-].*\n)"


def prediction_table(
    model: Any, answers: np.ndarray, intervals: Any, ids: Any, like: Template | None = None
) -> pl.DataFrame:
    """The table of :func:`write_predictions`, or the same values in the shape of a template."""
    if not isinstance(ids, pl.Series):
        ids = pl.Series("id", [str(one) for one in ids], pl.String)
    columns = form_of(model.task_.name).columns(model, answers, intervals)
    return pl.DataFrame([ids, *columns]) if like is None else like.filled(pl.DataFrame(columns))


def write_predictions(
    destination: str | os.PathLike[str] | TextIO,
    model: Any,
    probabilities: np.ndarray,
    ids: Any,
    intervals: np.ndarray | None = None,
) -> None:
    """Write each row's id, predicted label and ``p_<class>`` for every class.

    A classifier with ``coverage`` adds the column ``set``. For a regressor, give the result of
    ``predict`` in place of probabilities; ``intervals`` adds ``lower`` and ``upper``.
    ``model`` made the predictions, and ``ids`` names their rows. A stream as ``destination`` gets
    CSV. A path gets CSV, or TSV or Parquet by its suffix, atomically.
    """
    write_table(destination, prediction_table(model, probabilities, intervals, ids))


def write_table(destination: str | os.PathLike[str] | TextIO, frame: pl.DataFrame) -> None:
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
