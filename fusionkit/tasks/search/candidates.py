"""Line runs up: a row for each (query, document) pair, and a view for each run."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import attrs
import numpy as np
import polars as pl

from fusionkit.data.groups import dense_ranks, query_starts, row_groups
from fusionkit.data.views import Views
from fusionkit.errors import examples
from fusionkit.runtime.threads import map_blocks
from fusionkit.tasks.search.run_tables import (
    NO_DOCUMENT,
    NO_SCORE,
    hit_values,
    read_values,
    repeated_rows,
    stretches,
)

T = TypeVar("T")

_QRELS = "The qrels"
_BLOCK_HITS = 100_000
"""Lined up at once: few enough that the working copies stay small, and their memory is reused."""
_KEY_BYTES = 8
"""An id of up to this length fits in one whole number."""


@attrs.frozen(eq=False)
class Candidates:
    """Within a query, documents stand by falling id as text, which is how trec_eval breaks ties."""

    X: Views
    """Higher scores are better, and NaN was not retrieved."""
    query_ids: pl.Series
    """The id that each number in ``X.queries`` stands for."""
    docs: pl.Series
    sources: np.ndarray
    """A place where each row's document was listed, counting through one run after another."""
    grades: np.ndarray | None = None


class Hits:
    """The rows of all the runs, and then of any qrels, ready to be lined up by blocks of queries.

    ``falling`` names the runs in which lower is better.

    With ``qrels``, only the judged queries stay, and each relevant document that no run found gets
    a row without scores. A query in ``asked`` stays even if no run found anything for it.
    """

    def __init__(
        self,
        runs: dict[Any, pl.DataFrame],
        falling: Collection[Any],
        qrels: Any = None,
        asked: Collection[str] = (),
    ) -> None:
        parts = {f"Run {name!r}": _rising(run, name in falling) for name, run in runs.items()}
        if qrels is not None:
            parts[_QRELS] = read_values(qrels, "grade", _QRELS)
        self.names, self.parts = list(runs), _with_like_ids(parts)
        by_part = [stretches(part["query"]) for part in self.parts.values()]
        query_ids = pl.concat([its["query"] for its in by_part[: len(runs)]])
        if qrels is not None:
            query_ids = _judged(query_ids, judged := self.parts[_QRELS]["query"])
            query_ids.append(judged.filter(judged.cast(pl.String).is_in(list(asked))))
        self.query_ids = query_ids.unique().sort()
        self.rows = pl.concat([part["doc", "value"] for part in self.parts.values()])
        self.stretches = _numbered(by_part, self.query_ids)

    def line_up(self) -> Candidates:
        """The candidates of all the queries."""
        blocks = self.map_candidates(lambda block: block)
        scores = np.concat([block.X.scores for block in blocks])
        queries = np.concat([block.X.queries for block in blocks])
        return Candidates(
            Views.by_query(scores, self.names, queries),
            self.query_ids,
            pl.concat([block.docs for block in blocks]),
            np.concat([block.sources for block in blocks]),
            np.concat([block.grades for block in blocks]) if _QRELS in self.parts else None,
        )

    def map_candidates(self, function: Callable[[Candidates], T]) -> list[T]:
        """``function`` of the candidates of each block of queries, on all cores."""
        n_queries, n_hits = len(self.query_ids), int(self.stretches["size"].sum())
        size = math.ceil(_BLOCK_HITS * n_queries / max(n_hits, 1))
        return map_blocks(lambda numbers: function(self._block(numbers)), n_queries, size)

    def _block(self, numbers: slice) -> Candidates:
        number, part, source = self._locate(numbers)
        hits = self.rows[source]
        row = dense_ranks(row_groups(query_starts(number)), _sort_keys(hits["doc"], number))
        n_pairs = row.max(initial=-1) + 1
        values, hit = np.full((n_pairs, len(self.parts)), np.nan), np.empty(n_pairs, np.uint32)
        values[row, part], hit[row] = hits["value"].to_numpy(), np.arange(len(hits))
        if np.count_nonzero(~np.isnan(values)) < len(hits):
            _refuse_repeats(self.parts)
        grades = None
        if _QRELS in self.parts:
            values, grades = values[:, :-1], np.nan_to_num(values[:, -1]).clip(0)
            matters = (grades > 0) | ~np.isnan(values).all(axis=1)
            values, grades, hit = values[matters], grades[matters], hit[matters]
        X = Views.by_query(values[:, :, None], self.names, number[hit].astype(np.uint32))
        return Candidates(X, self.query_ids, hits["doc"].gather(hit), source[hit], grades)

    def _locate(self, numbers: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each hit of these queries, in their order: the query, the part, and the row."""
        first, end = self.stretches["number"].to_numpy().searchsorted([numbers.start, numbers.stop])
        number, part, start, size = self.stretches[int(first) : int(end)].to_numpy().T
        rows = (start - size.cumsum() + size).repeat(size) + np.arange(size.sum())
        return number.repeat(size), part.repeat(size), rows.astype(np.uint32)


def _numbered(by_part: list[pl.DataFrame], query_ids: pl.Series) -> pl.DataFrame:
    """The stretches of these queries, in their order: the number, part, first row and size."""
    joined = pl.concat([its.with_columns(part=part) for part, its in enumerate(by_part)])
    return (
        joined.with_columns(start=pl.col("size").cum_sum() - pl.col("size"))
        .join(query_ids.to_frame("query").with_row_index("number"), on="query")
        .select(pl.col("number", "part", "start", "size").cast(pl.Int64))
        .sort("number", "start")
    )


def _sort_keys(docs: pl.Series, queries: np.ndarray) -> np.ndarray:
    """Whole numbers that, within a query, sort as the ids do as text."""
    text = docs.cast(pl.String)
    padded = text.str.pad_end(_KEY_BYTES, "\0")
    if (padded.str.len_bytes() > _KEY_BYTES).any() or text.str.ends_with("\0").any():
        ranks = pl.col("doc").rank("dense").over("query").cast(pl.UInt64)
        return pl.DataFrame({"doc": text, "query": queries}).select(ranks)["doc"].to_numpy()
    # Far quicker: a short id's own bytes are such a number.
    return padded.cast(pl.Binary).bin.reinterpret(dtype=pl.UInt64, endianness="big").to_numpy()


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
            if len(set(found)) < len(found):
                _refuse_repeats_in_list(name, list(found))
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
        for query, doc in repeated_rows(part)["query", "doc"][:1].rows():
            raise ValueError(f"{what}: document {doc!r} is listed twice for query {query!r}.")


def _refuse_repeats_in_list(run: Any, docs: list[Any]) -> None:
    for doc in docs:
        if doc != NO_DOCUMENT and docs.count(doc) > 1:
            raise ValueError(f"Run {run!r} lists document {doc!r} twice.")
