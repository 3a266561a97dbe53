"""A few queries of the runs at a time, so that large dicts are never copied whole into tables."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import polars as pl

from fusionkit.tasks.search.run_tables import check_hits, read_values, run_tables, stretches

_BATCH_HITS = 90_000
"""Enough to hide the cost of making tables. A batch of this size is lined up as a single block."""


def are_dicts(runs: Any) -> bool:
    """Whether ``runs`` is a dict of runs, none of which is a table."""
    return isinstance(runs, Mapping) and all(isinstance(run, Mapping) for run in runs.values())


def query_batches(runs: Collection[Mapping[Any, Any]]) -> list[list[Any]]:
    """The queries of all the runs, in the order given. There is always a batch, if an empty one."""
    batches: list[list[Any]] = [[]]
    n_hits = 0
    for query in dict.fromkeys(itertools.chain(*runs)):
        if n_hits >= _BATCH_HITS:
            batches.append([])
            n_hits = 0
        batches[-1].append(query)
        n_hits += sum(len(run.get(query, ())) for run in runs)
    return batches


def only(run: Mapping[Any, Any], queries: Collection[Any]) -> dict[Any, Any]:
    """The part of a run that answers ``queries``."""
    return {query: run[query] for query in queries if query in run}


def first_hits(run: Mapping[Any, Any], what: str) -> dict[Any, list[Any]]:
    """Each query with one document. This small run shows ids that differ from batch to batch."""
    for hits in run.values():
        check_hits(hits, what)
    return {query: list(itertools.islice(hits, 1)) for query, hits in run.items()}


def first_queries(runs: Any, n_queries: int) -> dict[Any, pl.DataFrame]:
    """The runs as tables, with only the queries that are among the first in some run."""
    if are_dicts(runs):  # Making tables of the rest would be most of the work.
        firsts = (itertools.islice(_answered(*named), n_queries) for named in runs.items())
        queries = dict.fromkeys(itertools.chain(*firsts))
        return run_tables({name: only(run, queries) for name, run in runs.items()})
    given = run_tables(runs)
    heads = (stretches(run["query"])["query"][:n_queries] for run in given.values())
    kept = {str(query) for query in itertools.chain(*heads)}
    is_kept = pl.col("query").cast(pl.String).is_in(kept)
    return {name: run.filter(is_kept) for name, run in given.items()}


def _answered(name: Any, run: Mapping[Any, Any]) -> Iterator[Any]:
    """The queries for which the run found more than padding."""
    return (q for q in run if len(read_values({q: run[q]}, "score", f"Run {name!r}")))
