"""Line runs up: a row for each (query, document) pair, and a view for each run."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import attrs
import numpy as np
import polars as pl

from fusionkit.data.run_tables import NO_DOCUMENT, NO_SCORE, hit_values, read_values
from fusionkit.data.views import Views
from fusionkit.errors import examples
from fusionkit.runtime.threads import map_blocks

_QRELS = "The qrels"
_BLOCK_QUERIES = 64
"""Queries lined up at once: few enough that the working copies stay small."""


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
    runs: dict[Any, pl.DataFrame],
    falling: Collection[Any],
    qrels: Any = None,
    asked: Collection[str] = (),
) -> Candidates:
    """``falling`` names the runs in which lower is better.

    With ``qrels``, only the judged queries stay, and each relevant document that no run found gets
    a row without scores. A query in ``asked`` stays even if no run found anything for it.
    """
    parts = {f"Run {name!r}": _rising(run, name in falling) for name, run in runs.items()}
    if qrels is not None:
        parts[_QRELS] = read_values(qrels, "grade", _QRELS)
    parts = _with_like_ids(parts)
    stretches = [part["query"].rle().struct.unnest() for part in parts.values()]
    query_ids = pl.concat([stretch["value"] for stretch in stretches[: len(runs)]])
    if qrels is not None:
        query_ids = _judged(query_ids, judged := parts[_QRELS]["query"])
        query_ids.append(judged.filter(judged.cast(pl.String).is_in(list(asked))))
    query_ids = query_ids.unique().sort()
    in_blocks = [_by_block(*pair, query_ids) for pair in zip(parts.values(), stretches)]
    blocks = list(zip(*in_blocks))
    its_queries, its_docs, its_values = zip(
        *map_blocks(lambda one: _line_up_block(*blocks[one]), len(blocks), 1)
    )
    queries, docs, values = np.concat(its_queries), pl.concat(its_docs), np.concat(its_values)
    del its_queries, its_values
    n_hits = sum(
        one.filter(pl.col("value").is_in(query_ids.implode()))["len"].sum() for one in stretches
    )
    if np.count_nonzero(~np.isnan(values)) < n_hits:
        _refuse_repeats(parts)
    X = Views.by_query(values[:, : len(runs), None], list(runs), queries)
    if qrels is None:
        return Candidates(X, query_ids, docs)
    grades = np.nan_to_num(values[:, -1]).clip(0)
    matters = (grades > 0) | ~np.isnan(values[:, :-1]).all(axis=1)
    return Candidates(X[matters], query_ids, docs.filter(matters), grades[matters])


def _by_block(
    part: pl.DataFrame, stretches: pl.DataFrame, query_ids: pl.Series
) -> Iterator[Callable[[], pl.DataFrame]]:
    """What gets a part's rows for each block of queries. Equal ids in a row are looked up once."""
    numbered = stretches.with_columns(start=pl.col("len").cum_sum() - pl.col("len")).join(
        query_ids.to_frame("value").with_row_index("number"), on="value"
    )
    numbered = numbered.sort("number")
    numbers, starts, sizes = numbered["number", "start", "len"].cast(pl.Int64).to_numpy().T
    edges = numbers.searchsorted(np.arange(0, len(query_ids) or 1, _BLOCK_QUERIES))

    def block(first: int, end: int) -> pl.DataFrame:
        size = sizes[first:end]
        rows = (starts[first:end] - size.cumsum() + size).repeat(size) + np.arange(size.sum())
        return part["doc", "value"][rows].with_columns(number=numbers[first:end].repeat(size))

    for span in itertools.pairwise([*edges, len(numbers)]):
        yield functools.partial(block, *span)


def _line_up_block(getters: tuple[Any, ...]) -> tuple[np.ndarray, pl.Series, np.ndarray]:
    """Each pair's query number, its document, and its value in every part."""
    parts = [get() for get in getters]
    hits = pl.concat(parts, rechunk=True)
    by_id = pl.col("doc").cast(pl.String).rank("dense", descending=True).over("number") - 1
    number, place = hits["number"].to_numpy(), hits.select(by_id).to_series().to_numpy()
    in_block, sizes = number % _BLOCK_QUERIES, np.zeros(_BLOCK_QUERIES, np.int64)
    np.maximum.at(sizes, in_block, place.astype(np.int64) + 1)
    row = (np.cumsum(sizes) - sizes)[in_block] + place
    column = np.arange(len(parts)).repeat([len(part) for part in parts])
    values, source = np.full((sizes.sum(), len(parts)), np.nan), np.empty(sizes.sum(), np.uint32)
    values[row, column], source[row] = hits["value"], np.arange(len(hits))
    return number[source], hits["doc"].gather(source), values


def line_up_query(
    hits: Mapping[Any, Any], names: list[Any], falling: Collection[Any]
) -> tuple[list[Any], Views]:
    """The same for one request, without the cost of tables. A run may be absent."""
    lists = [hits.get(name, ()) for name in names]
    values = [hit_values(found, f"Run {name!r}") for name, found in zip(names, lists)]
    docs = _by_falling_id(listed := {*itertools.chain(*lists)})
    row_of = dict(zip(docs, range(len(docs)))).__getitem__
    scores = np.empty((len(names), len(docs)))
    scores.fill(np.nan)
    for name, found, its_values, column in zip(names, lists, values, scores):
        if not isinstance(found, Mapping):
            for doc in found if len(set(found)) < len(found) else ():
                if doc != NO_DOCUMENT and list(found).count(doc) > 1:
                    raise ValueError(f"Run {name!r} lists document {doc!r} twice.")
        elif name in falling:
            its_values = -its_values
        column[np.fromiter(map(row_of, found), np.intp, len(found))] = its_values
    if (is_padding := np.abs(scores) > NO_SCORE).any():
        for run in np.flatnonzero(np.isinf(scores).any(axis=1)):
            raise ValueError(f"Run {names[run]!r} has an infinite score.")
        scores[is_padding] = np.nan
    if NO_DOCUMENT in listed:
        scores[:, row_of(NO_DOCUMENT)] = np.nan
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
