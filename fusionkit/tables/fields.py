"""Read lines of fields that blanks or tabs set apart, and know which line each row came from."""

from __future__ import annotations

import contextlib
from typing import Any

import polars as pl


def read_fields(path: str, data: bytes, schema: dict[str, Any], by_tabs: bool) -> pl.DataFrame:
    """The columns of ``schema``, and ``line``. Text is kept as it is, and numbers are finite."""
    with contextlib.suppress(pl.exceptions.PolarsError):  # Nearly every file is this regular.
        table = pl.read_csv(
            data if by_tabs else data.replace(b"\t", b" "),
            has_header=False,
            separator="\t" if by_tabs else " ",
            quote_char=None,
            schema=schema,
        )
        is_finite = table.select(pl.col(pl.Float64).is_finite().all()).row(0)
        is_whole = len(table) == data.count(b"\n") + (not data.endswith(b"\n"))
        if is_whole and all(is_finite) and not any(table.null_count().row(0)):
            return table.with_row_index("line", 1)
    return _line_by_line(path, data, schema, r"[^\t]+" if by_tabs else r"[^ \t]+")


def _line_by_line(path: str, data: bytes, schema: dict[str, Any], field: str) -> pl.DataFrame:
    lines = pl.DataFrame({"text": data.decode().split("\n")}).with_row_index("line", 1)
    lines = lines.filter(pl.col("text").str.contains(r"\S"))
    fields = lines["text"].str.extract_all(field)
    if (is_ragged := fields.list.len() != len(schema)).any():
        row = is_ragged.arg_true()[0]
        raise ValueError(
            f"{path}, line {lines['line'][row]}: expected {len(schema)} fields "
            f"({', '.join(schema)}); found {len(fields[row])}."
        )
    columns = {"line": lines["line"]}
    for place, (name, dtype) in enumerate(schema.items()):
        text = fields.list.get(place)
        columns[name] = values = text.cast(dtype, strict=False)
        if dtype == pl.Float64 and (is_bad := ~values.is_finite().fill_null(False)).any():
            row = is_bad.arg_true()[0]
            raise ValueError(
                f"{path}, line {lines['line'][row]}: the {name} {text[row]!r} "
                "is not a finite number."
            )
    return pl.DataFrame(columns)
