"""Line runs up: a row for each (query, document) pair, and a view for each run."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping
from typing import Any

import attrs
import numpy as np
import polars as pl

from fusionkit.data.run_tables import hit_values, read_values
from fusionkit.data.views import Views
from fusionkit.errors import examples

_QRELS = "The qrels"


@attrs.frozen(eq=False)
class Candidates:
    """Within a query, documents stand by falling id as text, which is how trec_eval breaks ties."""

    X: Views
    """Higher scores are better, and NaN was not retrieved."""
    query_ids: pl.Series
    """The id that each number in ``X.queries`` stands for."""
    docs: pl.Series
    grades: np.ndarray | None = None


def line_up(
    runs: dict[Any, pl.DataFrame], falling: Collection[Any], qrels: Any = None
) -> Candidates:
    """``falling`` names the runs in which lower is better.

    With ``qrels``, only the judged queries stay, and each relevant document that no run found gets
    a row without scores.
    """
    parts = {f"Run {name!r}": _rising(run, name in falling) for name, run in runs.items()}
    if qrels is not None:
        parts[_QRELS] = read_values(qrels, "grade", _QRELS)
    parts = _with_like_ids(parts)
    query_ids = pl.concat([part["query"].unique() for part in list(parts.values())[: len(runs)]])
    if qrels is not None:
        query_ids = _judged(query_ids, parts[_QRELS]["query"])
    query_ids = query_ids.unique().sort()
    numbers = query_ids.to_frame("query").with_row_index("number")
    hits = pl.concat(
        part.join(numbers, on="query").select("number", "doc", "value", part=pl.lit(n, pl.UInt16))
        for n, part in enumerate(parts.values())
    )
    place = pl.col("doc").cast(pl.String).rank("dense", descending=True).over("number") - 1
    number, place = hits["number"].to_numpy(), hits.select(place).to_series().to_numpy()
    sizes = np.zeros(len(query_ids), np.int64)
    np.maximum.at(sizes, number, place.astype(np.int64) + 1)
    row = (np.cumsum(sizes) - sizes)[number] + place
    values, source = np.full((sizes.sum(), len(parts)), np.nan), np.empty(sizes.sum(), np.uint32)
    values[row, hits["part"].to_numpy()], source[row] = hits["value"], np.arange(len(hits))
    if np.count_nonzero(~np.isnan(values)) < len(hits):
        _refuse_repeats(parts)
    queries, docs = np.arange(len(sizes)).repeat(sizes), hits["doc"].gather(source)
    X = Views.by_query(values[:, : len(runs), None], list(runs), queries)
    if qrels is None:
        return Candidates(X, query_ids, docs)
    grades = np.nan_to_num(values[:, -1]).clip(0)
    matters = (grades > 0) | ~np.isnan(values[:, :-1]).all(axis=1)
    return Candidates(X[matters], query_ids, docs.filter(matters), grades[matters])


def line_up_query(
    hits: Mapping[Any, Any], names: list[Any], falling: Collection[Any]
) -> tuple[list[Any], Views]:
    """The same for one request, without the cost of tables. A run may be absent."""
    lists = [hits.get(name, ()) for name in names]
    values = [hit_values(found, f"Run {name!r}") for name, found in zip(names, lists)]
    docs = _by_falling_id({*itertools.chain(*lists)})
    row_of = dict(zip(docs, range(len(docs)))).__getitem__
    scores = np.empty((len(names), len(docs)))
    scores.fill(np.nan)
    for name, found, its_values, column in zip(names, lists, values, scores):
        if not isinstance(found, Mapping):
            if len(set(found)) < len(found):
                twice = next(doc for doc in found if list(found).count(doc) > 1)
                raise ValueError(f"Run {name!r} lists document {twice!r} twice.")
        elif name in falling:
            its_values = -its_values
        column[np.fromiter(map(row_of, found), np.intp, len(found))] = its_values
    if np.isinf(scores).any():
        raise ValueError(
            f"Run {names[np.isinf(scores).any(axis=1).argmax()]!r} has an infinite score."
        )
    return docs, Views.by_query(scores.T[:, :, None].copy(), names, np.zeros(len(docs), np.int64))


def _by_falling_id(docs: set[Any]) -> list[Any]:
    try:
        ordered = sorted(docs, reverse=True)
    except TypeError:
        raise TypeError("The documents' ids must be all text, or all whole numbers.") from None
    if not ordered or isinstance(ordered[0], str):
        return ordered
    if not isinstance(ordered[0], int | np.integer):
        raise TypeError(f"An id must be text or a whole number; got {ordered[0]!r}.")
    return sorted(ordered, key=str, reverse=True)


def _rising(run: pl.DataFrame, is_falling: bool) -> pl.DataFrame:
    turned = pl.when("is_order").then("value").otherwise(-pl.col("value"))
    return run.with_columns(value=turned) if is_falling else run


def _with_like_ids(parts: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    filled = {what: part for what, part in parts.items() if len(part)}
    for column in ("query", "doc"):
        is_text = {part[column].dtype == pl.String: what for what, part in filled.items()}
        if len(is_text) > 1:
            raise TypeError(
                f"{is_text[True]}: each {column} id is text. {is_text[False]}: each is a number. "
                "They could never match, so make them alike."
            )
    schema = next(iter((filled or parts).values())).schema
    return {what: part.cast(schema) for what, part in parts.items()}


def _judged(retrieved: pl.Series, judged: pl.Series) -> pl.Series:
    both = retrieved.filter(retrieved.is_in(judged.unique().implode()))
    if both.is_empty():
        theirs, ours = (examples(ids.unique().sort().to_list()) for ids in (judged, retrieved))
        raise ValueError(f"The qrels match no query. They judge {theirs}; the runs have {ours}.")
    return both


def _refuse_repeats(parts: dict[str, pl.DataFrame]) -> None:
    for what, part in parts.items():
        if len(twice := part.filter(pl.struct("query", "doc").is_duplicated())):
            query, doc = twice.row(0)[:2]
            raise ValueError(f"{what}: document {doc!r} is listed twice for query {query!r}.")
