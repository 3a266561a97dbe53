"""A run as a polars table of query, doc and score, which is how files are read and written."""

from __future__ import annotations

import polars as pl


def stretches(queries: pl.Series) -> pl.DataFrame:
    """The query and size of each stretch of rows that have the same query."""
    return queries.rle().struct.unnest().select(query="value", size=pl.col("len").cast(pl.Int64))


def repeated_rows(table: pl.DataFrame) -> pl.DataFrame:
    """The rows that list a document again for the same query."""
    hashes = table["query"].hash(1).to_numpy() ^ table["doc"].hash(2).to_numpy()
    hashes.sort()
    if (hashes[1:] != hashes[:-1]).all():  # Far quicker than comparing the text.
        return table.clear()
    return table.filter(~pl.struct("query", "doc").is_first_distinct())
