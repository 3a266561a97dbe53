"""From the lines of a run file or qrels to a table, which keeps the number of each ``line``."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np
import polars as pl

from fusionkit.errors import examples
from fusionkit.tables.delimited import filled_cells, read_delimited
from fusionkit.tasks.search.runs import columns_for

_NUMBERS = ("rank", "score", "grade")


def fields_by_place(path: str, data: bytes, names: Sequence[str]) -> pl.DataFrame:
    """Blanks and tabs separate the fields, and quotation marks are text, as in trec_eval."""
    with contextlib.suppress(pl.exceptions.PolarsError):  # Nearly every file is this regular.
        table = pl.read_csv(
            data.replace(b"\t", b" "),
            has_header=False,
            separator=" ",
            quote_char=None,
            schema={name: pl.Float64 if name in _NUMBERS else pl.String for name in names},
        )
        is_finite = table.select(pl.col(pl.Float64).is_finite().all()).row(0)
        is_whole = len(table) == data.count(b"\n") + (not data.endswith(b"\n"))
        if is_whole and all(is_finite) and not any(table.null_count().row(0)):
            return table.with_row_index("line", 1)
    lines = pl.DataFrame({"text": data.decode().split("\n")}).with_row_index("line", 1)
    lines = lines.select("line", fields=pl.col("text").str.extract_all(r"[^ \t]+"))
    fields, width = pl.col("fields").list, pl.col("fields").list.len()
    table = lines.filter(width > 0).with_columns(
        fields.get(place, null_on_oob=True).alias(name) for place, name in enumerate(names)
    )
    is_wrong = width != len(names)
    if "tag" in names:  # Words may follow it. But if it varies, a blank in an id has moved it.
        is_wrong &= (width < len(names)) | (pl.col("tag").n_unique() > 1)
    for line, found in table.filter(is_wrong).select("line", width)[:1].rows():
        raise ValueError(
            f"{path}, line {line}: expected {len(names)} fields ({', '.join(names)}); "
            f"found {found}."
        )
    return _with_numbers(path, table.drop("fields"))


def fields_by_header(path: str, data: bytes, role: str) -> pl.DataFrame:
    """A delimited table of scores or of grades, such as BEIR's, with the quoting of CSV."""
    grid = read_delimited(path, data)
    grid = grid[np.flatnonzero(filled_cells(grid.cells).any(axis=1))]
    header, rows = grid.row(0), grid[1:]
    for line in rows.lines[rows.widths > grid.widths[0]]:
        raise ValueError(f"{path}, line {line}: there are more fields than the header names.")
    has_ranks = role == "score" and bool(columns_for("rank", header))
    has_values = not has_ranks or bool(columns_for(role, header))
    columns = {"line": pl.Series(rows.lines)}
    for name in ["query", "doc", *["rank"] * has_ranks, *[role] * has_values]:
        if len(found := columns_for(name, header)) != 1:
            raise ValueError(
                f"{path} needs one column for the {name}. Its columns are {examples(header, 10)}."
            )
        columns[name] = rows.cells[:, header.index(found[0])].fill_null("").str.strip_chars()
        for line in columns["line"].filter(columns[name] == ""):
            raise ValueError(f"{path}, line {line}: the {name} is missing.")
    for run in columns_for("run", header):
        columns["run"] = rows.cells[:, header.index(run)]
    return _with_numbers(path, pl.DataFrame(columns))


def _with_numbers(path: str, text: pl.DataFrame) -> pl.DataFrame:
    names = [name for name in _NUMBERS if name in text]
    table = text.with_columns(pl.col(names).cast(pl.Float64, strict=False))
    for name in names:
        is_bad = ~table[name].is_finite().fill_null(False)
        for line, cell in text.filter(is_bad)["line", name][:1].rows():
            raise ValueError(f"{path}, line {line}: the {name} {cell!r} is not a finite number.")
    return table
