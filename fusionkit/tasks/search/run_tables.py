"""Runs and judgements, however they were given, as tables of query, document and value."""

from __future__ import annotations

import array
import itertools
from collections.abc import Collection, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from fusionkit.data import frames
from fusionkit.errors import examples

_SPELLINGS = {
    "query": ("query", "query_id", "qid", "q_id"),
    "doc": ("doc", "doc_id", "docid", "docno", "document", "corpus_id"),
    "run": ("run",),
    "score": ("score",),
    "grade": ("grade", "relevance", "rel", "label", "score"),
}
"""The column names of this library, and of PyTerrier, ranx, ir_measures and BEIR."""
NO_DOCUMENT, NO_SCORE = -1, 3.4e38
"""faiss pads a short list with this id, and with the largest float32 of either sign as its score.

Either marks no result. The score is what remains once the ids have been looked up in a list.
"""


def run_tables(runs: Any) -> dict[Any, pl.DataFrame]:
    """From a dict of runs by name, or from one table with a column ``run``."""
    if frames.is_table(runs):
        names = _column(nw.from_native(runs), "run", "The table of runs")
        table = _from_table(runs, "score", "The table of runs").with_columns(run=names)
        parts = table.partition_by("run", as_dict=True, include_key=False)
        return {name: _checked(part, f"Run {name!r}") for (name,), part in parts.items()}
    if not isinstance(runs, Mapping) or not runs:
        raise TypeError("runs must be a dict from each run's name to the run, or one long table.")
    return {name: read_values(run, "score", f"Run {name!r}") for name, run in runs.items()}


def run_names(names: Any) -> list[Any]:
    """From None, one run's name, or several."""
    return [] if names is None else [names] if isinstance(names, str | int) else list(names)


def asked_queries(runs: Any) -> set[str]:
    """As text, the queries that dicts name. No row shows those for which nothing was found."""
    given = runs.values() if isinstance(runs, Mapping) else ()
    return {str(query) for run in given if isinstance(run, Mapping) for query in run}


def read_values(given: Any, value: str, what: str) -> pl.DataFrame:
    """One run, whose ``value`` is a score, or the judgements, whose ``value`` is a grade."""
    if frames.is_table(given):
        return _checked(_from_table(given, value, what), what)
    if not isinstance(given, Mapping):
        raise TypeError(f"{what} must be a table, or a dict from query to {{document: {value}}}.")
    lists = list(given.values())
    values = [hit_values(hits, what, is_order=value == "score") for hits in lists]
    sizes = np.array([len(hits) for hits in lists], int)
    columns = {
        "query": _ids(list(given), what).gather(np.repeat(np.arange(len(lists)), sizes)),
        "doc": _ids(list(itertools.chain.from_iterable(lists)), what),
        "value": np.concatenate([np.empty(0), *values]),
    }
    is_order = np.array([not isinstance(hits, Mapping) for hits in lists], bool)
    return _checked(pl.DataFrame(columns | {"is_order": is_order.repeat(sizes)}), what)


def hit_values(hits: Any, what: str, is_order: bool = True) -> np.ndarray:
    """The values of one query's documents. A list is an order, or else the relevant documents."""
    if isinstance(hits, Mapping):
        try:
            return np.fromiter(hits.values(), float, len(hits))
        except (TypeError, ValueError):
            raise TypeError(f"{what} gives a document something other than a number.") from None
    check_hits(hits, what, is_order)
    return np.arange(len(hits), 0, -1.0) if is_order else np.ones(len(hits))


def check_hits(hits: Any, what: str, is_order: bool = True) -> None:
    """Refuse what can't be one query's documents."""
    if not isinstance(hits, Collection) or isinstance(hits, str | bytes) or frames.is_table(hits):
        raise TypeError(f"{what} must give a query a dict of numbers by document, or a list.")
    if is_order and isinstance(hits, set | frozenset):
        raise TypeError(f"{what} gives a query a set, which has no order.")


def stretches(queries: pl.Series) -> pl.DataFrame:
    """The query and size of each stretch of rows that have the same query."""
    return queries.rle().struct.unnest().select(query="value", size=pl.col("len").cast(pl.Int64))


def nested(queries: pl.Series, docs: list[Any], values: pl.Series) -> dict[Any, dict[Any, Any]]:
    """``{query: {document: value}}``, in the order of the rows."""
    hits = zip(docs, values.to_list())
    by_query: dict[Any, dict[Any, Any]] = {}
    for query, size in stretches(queries).rows():
        by_query.setdefault(query, {}).update(itertools.islice(hits, size))
    return by_query


def repeated_rows(table: pl.DataFrame) -> pl.DataFrame:
    """The rows that list a document again for the same query."""
    hashes = table["query"].hash(1).to_numpy() ^ table["doc"].hash(2).to_numpy()
    hashes.sort()
    if (hashes[1:] != hashes[:-1]).all():  # Far quicker than comparing the text.
        return table.clear()
    return table.filter(~pl.struct("query", "doc").is_first_distinct())


def _ids(ids: Any, what: str) -> pl.Series:
    """Text, or whole numbers; never a mixture, in which 7 and "7" would be two documents."""
    too_large = ValueError(f"{what} has ids too large for int64. Give the ids as text.")
    try:
        if isinstance(ids, list) and ids and np.issubdtype(type(ids[0]), np.integer):
            # polars would take the width of the first number for them all.
            ids = np.asarray(array.array("q", ids))
        series = pl.Series(ids) if len(ids) else pl.Series(dtype=pl.String)
    except OverflowError:
        raise too_large from None
    except TypeError:
        series = pl.Series(dtype=pl.Object)
    if series.dtype.is_integer() and not series.has_nulls():
        if (series := series.cast(pl.Int64, strict=False)).has_nulls():
            raise too_large
        return series
    if series.dtype in (pl.String, pl.Categorical, pl.Enum) and not series.has_nulls():
        return series.cast(pl.String)
    raise TypeError(f"{what} has ids that are missing, or not all text, or not all whole numbers.")


def _from_table(given: Any, value: str, what: str) -> pl.DataFrame:
    table = nw.from_native(given)
    columns = {role: _column(table, role, what) for role in ("query", "doc")}
    numbers = table[_name_of(table, value, what)]
    if not (numbers.dtype.is_numeric() or numbers.dtype == nw.Boolean):
        raise TypeError(f"{what} has a column {numbers.name!r} that holds no numbers.")
    values = numbers.cast(nw.Float64)
    values = values.to_native() if values.implementation.is_polars() else values.to_numpy()
    return pl.DataFrame(columns | {"value": values}).with_columns(is_order=False)


def _column(table: Any, role: str, what: str) -> pl.Series:
    column = table[_name_of(table, role, what)]
    return _ids(column.to_native() if column.implementation.is_polars() else column.to_list(), what)


def _name_of(table: Any, role: str, what: str) -> Any:
    plain = {str(name).lower().replace("-", "_"): name for name in table.columns}
    found = [plain[spelling] for spelling in _SPELLINGS[role] if spelling in plain]
    # Beside an id, a column called "query" or "document" holds the text.
    found = [name for name in found if str(name).lower().endswith(("id", "no"))] or found
    if {"docid", "docno"} <= plain.keys() and role == "doc":
        found = [plain["docno"]]  # PyTerrier's docid is only a place in one index.
    if len(found) != 1:
        raise ValueError(
            f"{what} needs one column called {' or '.join(_SPELLINGS[role])}. "
            f"Its columns are {examples(table.columns, 10)}."
        )
    return found[0]


def _checked(table: pl.DataFrame, what: str) -> pl.DataFrame:
    """Without the rows that have no value, which were not retrieved or not judged."""
    is_real = table["value"].is_between(-NO_SCORE, NO_SCORE)
    if table["doc"].dtype.is_integer():
        is_real &= table["doc"] != NO_DOCUMENT
    if is_real.all(ignore_nulls=False):
        return table
    if len(infinite := table.filter(pl.col("value").is_infinite())):
        query, doc = infinite.row(0)[:2]
        raise ValueError(f"{what} has an infinite value for document {doc!r} of query {query!r}.")
    return table.filter(is_real)
