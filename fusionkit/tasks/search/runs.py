"""Runs and judgements, however they were given, as flat arrays; and back again."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import attrs
import narwhals.stable.v2 as nw
import numpy as np

from fusionkit.data import frames
from fusionkit.data.groups import query_starts, row_groups
from fusionkit.errors import examples
from fusionkit.tasks.search import ids

if TYPE_CHECKING:
    import polars as pl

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
UNNAMED = ""
"""The id of a query that is fused on its own."""


@attrs.frozen(eq=False)
class Run:
    """Lists of hits, end to end: rows ``starts[i]`` up to ``starts[i + 1]`` answer ``queries[i]``.

    A list may be empty, and a query whose rows lay scattered in a table has several. Judgements
    take the same form, with grades as their values.
    """

    title: str
    """What an error calls it."""
    queries: list[ids.Id]
    starts: np.ndarray
    docs: ids.Ids
    values: np.ndarray
    """Higher is better."""

    def answered(self) -> list[ids.Id]:
        """The queries of the lists that are not empty."""
        return list(itertools.compress(self.queries, np.diff(self.starts)))

    def to_dict(self) -> dict[ids.Id, dict[ids.Id, float]]:
        """``{query: {document: value}}``, in the order of the rows."""
        by_query: dict[ids.Id, dict[ids.Id, float]] = {query: {} for query in self.queries}
        hits = zip(ids.as_list(self.docs), self.values.tolist())
        for query, size in zip(self.queries, np.diff(self.starts)):
            by_query[query].update(itertools.islice(hits, size))
        return by_query

    def to_polars(self) -> pl.DataFrame:
        """The columns query, doc and score."""
        import polars as pl

        queries = ids.as_series(ids.read_ids(self.queries, self.title))[row_groups(self.starts)]
        return pl.DataFrame(
            {"query": queries, "doc": ids.as_series(self.docs), "score": self.values}
        )

    def to_table(self, like: Any) -> Any:
        """Those columns, in the library of the table ``like``."""
        table = self.to_polars()
        if isinstance(like, type(table)):
            return table
        columns = {column.name: column.to_numpy() for column in table}
        return nw.from_dict(columns, backend=nw.get_native_namespace(like)).to_native()


def as_runs(runs: Any, lower_is_better: Any = None) -> dict[Any, Run]:
    """From a dict of runs by name, or from one table with a column ``run``."""
    if frames.is_table(runs):
        runs = _split_by_run(runs)
    elif not isinstance(runs, Mapping) or not runs:
        raise TypeError("runs must be a dict from each run's name to the run, or one long table.")
    distances = run_names(lower_is_better)
    return {name: as_run(run, f"Run {name!r}", name in distances) for name, run in runs.items()}


def as_run(run: Any, title: str, lower_is_better: bool = False) -> Run:
    """One run. Distances are negated, and a list of ids is best first in any case."""
    return _read(run, title, "score", -1.0 if lower_is_better else 1.0)


def as_qrels(qrels: Any) -> Run:
    """The judgements. A list of ids names the relevant documents."""
    return _read(qrels, "The qrels", "grade", 1.0)


def run_names(names: Any) -> list[Any]:
    """From None, one run's name, or several."""
    return [] if names is None else [names] if isinstance(names, str | int) else list(names)


def for_query(query: ids.Id) -> str:
    """The words with which an error names a query."""
    return "" if query == UNNAMED else f" for query {query!r}"


def _read(given: Any, title: str, role: str, sign: float) -> Run:
    if frames.is_table(given):
        return _without_padding(_from_table(nw.from_native(given), title, role, sign))
    if isinstance(given, Mapping):
        return _without_padding(_from_dict(given, title, role, sign))
    raise TypeError(f"{title} must be a table, or a dict from query to {{document: {role}}}.")


def _from_dict(given: Mapping[Any, Any], title: str, role: str, sign: float) -> Run:
    values = [_values(hits, title, role, sign) for hits in given.values()]
    return Run(
        title,
        ids.read_ids(list(given), title).tolist(),
        np.array([0, *itertools.accumulate(map(len, values))]),
        ids.read_ids(list(itertools.chain.from_iterable(given.values())), title),
        np.concat([np.empty(0), *values]),
    )


def _values(hits: Any, title: str, role: str, sign: float) -> np.ndarray:
    """The values of one query's documents."""
    if isinstance(hits, Mapping):
        try:
            return sign * np.fromiter(hits.values(), float, len(hits))
        except (TypeError, ValueError):
            raise TypeError(f"{title} gives a document something other than a number.") from None
    if not isinstance(hits, Collection) or isinstance(hits, str | bytes) or frames.is_table(hits):
        raise TypeError(f"{title} must give a query a dict of numbers by document, or a list.")
    if role == "grade":
        return np.ones(len(hits))
    if isinstance(hits, set | frozenset):
        raise TypeError(f"{title} gives a query a set, which has no order.")
    return np.arange(len(hits), 0, -1.0)


def _from_table(table: Any, title: str, role: str, sign: float) -> Run:
    queries = ids.read_id_column(_column(table, "query", title), title)
    docs = ids.read_id_column(_column(table, "doc", title), title)
    numbers = _column(table, role, title)
    if not (numbers.dtype.is_numeric() or numbers.dtype == nw.Boolean):
        raise TypeError(f"{title} has a column {numbers.name!r} that holds no numbers.")
    starts, values = query_starts(queries.rle_id().to_numpy()), numbers.cast(nw.Float64).to_numpy()
    return Run(title, queries[starts[:-1]].to_list(), starts, docs, sign * values)


def _split_by_run(given: Any) -> dict[ids.Id, Any]:
    title = "The table of runs"
    names = ids.read_id_column(_column(nw.from_native(given), "run", title), title)
    return {
        name: frames.take_rows(given, (names == name).to_numpy())
        for name in names.unique(maintain_order=True)
    }


def _column(table: Any, role: str, title: str) -> nw.Series[Any]:
    plain = {str(name).lower().replace("-", "_"): name for name in table.columns}
    found = [plain[spelling] for spelling in _SPELLINGS[role] if spelling in plain]
    # Beside an id, a column called "query" or "document" holds the text.
    found = [name for name in found if str(name).lower().endswith(("id", "no"))] or found
    if {"docid", "docno"} <= plain.keys() and role == "doc":
        found = [plain["docno"]]  # PyTerrier's docid is only a place in one index.
    if len(found) != 1:
        raise ValueError(
            f"{title} needs one column called {' or '.join(_SPELLINGS[role])}. "
            f"Its columns are {examples(table.columns, 10)}."
        )
    return table[found[0]]


def _without_padding(run: Run) -> Run:
    """Without the rows that have no value, which were not retrieved or not judged."""
    is_real = np.abs(run.values) <= NO_SCORE
    if len(run.docs) and not isinstance(run.docs[0], str):
        is_real &= np.asarray(run.docs) != NO_DOCUMENT
    if is_real.all():
        return run
    for row in np.flatnonzero(np.isinf(run.values)).tolist():
        (doc,), query = ids.as_list(run.docs[[row]]), run.queries[row_groups(run.starts)[row]]
        raise ValueError(f"{run.title} gives document {doc!r} an infinite value{for_query(query)}.")
    rows = np.flatnonzero(is_real)
    return attrs.evolve(
        run, starts=rows.searchsorted(run.starts), docs=run.docs[rows], values=run.values[rows]
    )
