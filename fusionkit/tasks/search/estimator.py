"""The estimator that fuses search results."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import chain, islice
from typing import Any, Self

import joblib
import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from fusionkit.data import frames
from fusionkit.data.groups import best_first, query_starts, ranks_within
from fusionkit.data.labels import Labels
from fusionkit.data.layout import Layout
from fusionkit.data.views import Views
from fusionkit.errors import examples, unknown
from fusionkit.interfaces.read_metric import read_metric
from fusionkit.model.estimator import Step
from fusionkit.model.fuser import Fuser
from fusionkit.model.training import Training
from fusionkit.runtime.threads import map_items
from fusionkit.tasks.search.candidates import Candidates, Hits, line_up_query
from fusionkit.tasks.search.queries import floor_gaps, is_retrieved
from fusionkit.tasks.search.run_batches import (
    are_dicts,
    first_hits,
    first_queries,
    only,
    query_batches,
)
from fusionkit.tasks.search.run_tables import asked_queries, nested, run_names, run_tables
from fusionkit.tasks.search.task import Retrieval

_UNJUDGED_QUERIES = 20
"""Without judgements there is little to learn, so fitting reads only this many of each run."""
_SPLITTER = 2.0**10 + 1
"""Veltkamp's factor for dropping a number's last ten bits, so that equal sums tie exactly."""


class RankFusion(Fuser):
    """Fuse several retrievers' results, query by query.

    A run is ``{query: {document: score}}``, ``{query: [documents, best first]}``, or a table with
    the columns query, doc and score. ``runs`` is a dict of runs by name, or one table with a
    column run. A document that a run did not retrieve gets no credit from it.

    Parameters
    ----------
    strategy
        The fusion method, by name or as an instance.
    normalizer
        Brings a run's scores to a common scale, within each query. One that needs labels is
        fitted once, on all the judged queries.
    metric
        What the runs' weights are fitted for. By default nDCG@10.
    max_views
        Keep only this many runs. Fusing then needs only ``used_views_``.
    lower_is_better
        The name of a run, or several names, whose scores are distances.
    n_jobs
        joblib workers for chunks of queries.

    Attributes
    ----------
    view_names_, used_views_
        The names of all the runs, and of those that fusing needs.
    strategy_
        The fitted strategy.
    """

    saved_as = "rank-fusion"
    state_version = 1
    coverage = cv = None

    def __init__(
        self,
        strategy: Any = "auto",
        *,
        normalizer: Any = "min-max",
        metric: Any = None,
        max_views: int | None = None,
        lower_is_better: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.strategy = strategy
        self.normalizer = normalizer
        self.metric = metric
        self.max_views = max_views
        self.lower_is_better = lower_is_better
        self.n_jobs = n_jobs

    def fit(self, runs: Any, qrels: Any = None) -> Self:  # type: ignore[override]
        """Learn how far to trust each run from ``qrels``, ``{query: {document: grade}}``.

        Without them, the runs count alike.
        """
        self._forget()
        self._check_requests(qrels)
        training = read_runs(runs, qrels, self.lower_is_better)
        self._check_input(training.X, training.y)
        return self.fit_training(training)

    def fuse(self, runs: Any, depth: int | None = None) -> Any:
        """``{query: {document: score}}``, best first; or a long table, if the runs were tables.

        ``depth`` keeps only that many documents a query.
        """
        _check_depth(depth)
        if are_dicts(runs):
            return self._fuse_dicts(runs, depth)
        fused = self._ranked(self._hits(runs), depth).drop("source")
        given = list(runs.values()) if isinstance(runs, Mapping) else [runs]
        if all(map(frames.is_table, given)):
            return _in_library_of(given[0], fused)
        return _no_results(given) | nested(fused["query"], fused["doc"].to_list(), fused["score"])

    def fuse_query(self, hits: Mapping[Any, Any], depth: int | None = None) -> dict[Any, float]:
        """One query's ``{document: score}``, best first, from each run's hits by its name.

        A run that is left out found nothing.
        """
        self._check_fitted()
        _check_depth(depth)
        self._refuse_unknown(hits)
        docs, X = line_up_query(hits, self.view_names_, run_names(self.lower_is_better))
        scores = self._scores(X)[:, 0]
        order = best_first(scores, query_starts(X.queries), depth)
        return dict(zip(map(docs.__getitem__, order.tolist()), scores[order].tolist()))

    def score(self, runs: Any, qrels: Any, metric: Any = None) -> float:
        """A metric of the fused runs, as a mean over the judged queries. By default the model's."""
        found = self._hits(runs, qrels).line_up()
        y = self.task_.labels(found)
        metric = read_metric(metric or self.metric or self.task_.metrics(y)[0], y)
        return metric.value(y, self.ranking_scores(found.X))

    def _fuse_dicts(self, runs: Mapping[Any, Any], depth: int | None) -> dict[Any, Any]:
        """A batch at a time, after a check of what no one batch shows: that the ids are alike."""
        self._hits({name: first_hits(run, f"Run {name!r}") for name, run in runs.items()})
        results = _no_results(runs.values())
        batches = [list(results)] if self._has_workers() else query_batches(runs.values())

        def fuse_batch(queries: list[Any]) -> dict[Any, Any]:
            batch = {name: only(run, queries) for name, run in runs.items()}
            hits = self._hits(batch)
            fused = self._ranked(hits, depth)
            return nested(fused["query"], _doc_ids(fused, hits, batch), fused["score"])

        for part in map_items(fuse_batch, batches):
            results |= part
        return results

    def _ranked(self, hits: Hits, depth: int | None) -> pl.DataFrame:
        """Each query's best documents: the query, the doc, its source in ``hits``, the score."""

        def rank(found: Candidates) -> pl.DataFrame:
            scores = self.ranking_scores(found.X)[:, 0]
            rows = best_first(scores, query_starts(found.X.queries), depth)
            return pl.DataFrame(
                {
                    "query": found.query_ids.gather(found.X.queries[rows]),
                    "doc": found.docs.gather(rows),
                    "source": found.sources[rows],
                    "score": scores[rows],
                }
            )

        return rank(hits.line_up()) if self._has_workers() else pl.concat(hits.map_candidates(rank))

    def _has_workers(self) -> bool:
        """If so, ``ranking_scores`` gets all the queries, and shares them out through joblib."""
        return joblib.effective_n_jobs(self.n_jobs) > 1

    def _hits(self, runs: Any, qrels: Any = None) -> Hits:
        self._check_fitted()
        self._refuse_unknown(given := run_tables(runs))
        if absent := [name for name in self.used_views_ if name not in given]:
            raise ValueError(f"The model was fitted with run {examples(absent)}, which is absent.")
        needed = {name: given[name] for name in self.used_views_}
        asked = set()
        if qrels is not None:  # A query that only an unused run answered is still judged.
            asked = asked_queries(runs)
            for name in given.keys() - needed.keys():
                asked.update(given[name]["query"].unique().cast(pl.String))
        return Hits(needed, run_names(self.lower_is_better), qrels, asked)

    def _refuse_unknown(self, runs: Mapping[Any, Any]) -> None:
        for name in runs:
            if name not in self.view_names_:
                raise ValueError(unknown("run", name, map(str, self.view_names_)))

    def _fit_normalizer(self, X: Views, y: Labels | None) -> Any:
        normalizer = self.part("normalizer").for_task(self.task_)
        if not normalizer.needs_labels:
            return normalizer
        return normalizer.fit(X, None if y is None else self.task_.relevant_or_not(y))

    def _normalized(self, X: Views) -> tuple[Views, np.ndarray | None]:
        X = X if self.used_ is None else self._used(X)
        starts, normalizer = query_starts(X.queries), self.normalizer_
        if normalizer.needs_labels:
            scores = normalizer.transform(X.scores)
        else:
            scores = normalizer.within_queries(X, starts)
        if not self.strategy_.handles_missing:
            scores = floor_gaps(scores, starts)
        return X.replace(scores=scores, ranks=ranks_within(X.scores, starts)), None

    def _scores(self, X: Views) -> np.ndarray:
        """Minus infinity for a document that no run in use retrieved."""
        X = self._normalized(X)[0]
        is_found = is_retrieved(X.ranks)
        if is_found.all():
            return self._fused(X)
        scores = np.full((len(X), 1), -np.inf)
        scores[is_found] = self._fused(X[is_found])
        return scores

    def _fused(self, X: Views) -> np.ndarray:
        scores = self.strategy_.fuse(X) if len(X) else np.empty((0, 1))
        split = scores * _SPLITTER
        return split - (split - scores)

    def _fit_components(self, given: Views, y: Labels | None, unlabeled: Views | None) -> None:
        super()._fit_components(given, y, None)
        if unlabeled is not None:
            self.unlabeled_scores_ = self._scores(unlabeled)

    def _map(self, step: Step, X: Any, row_shape: Any = None, finish: Any = None) -> Any:
        if not isinstance(X, Views) or X.queries is None:
            raise TypeError("Give runs to fuse or fuse_query. summary() shows each run's weight.")
        return super()._map(step, X, row_shape, finish)

    def _task_for(self, y: Any) -> Any:
        return Retrieval()

    def _notes(self) -> dict[str, str]:
        falling = run_names(self.lower_is_better)
        return {"Lower is better": ", ".join(map(str, falling))} if falling else {}


def read_runs(runs: Any, qrels: Any, lower_is_better: Any) -> Training:
    """Runs and their judgements, if any, as the rows and labels that components learn from."""
    given = run_tables(runs) if qrels is not None else first_queries(runs, _UNJUDGED_QUERIES)
    falling, task = run_names(lower_is_better), Retrieval()
    for name in falling:
        if name not in given:
            raise ValueError(unknown("run in lower_is_better:", name, map(str, given)))
    for name, run in given.items():
        if run.is_empty():
            raise ValueError(f"Run {name!r} is empty, so nothing can be learned about it.")
    found = Hits(given, falling, qrels, asked_queries(runs)).line_up()
    y = None if qrels is None else task.labels(found)
    return Training(task, found.X, y, task.column_names(found.X), Layout.of(found.X))


def _check_depth(depth: int | None) -> None:
    if depth is not None and depth < 1:
        raise ValueError(f"depth must be at least 1; got {depth!r}.")


def _no_results(runs: Iterable[Any]) -> dict[Any, Any]:
    """The queries that dicts name, in the order given. Those for which nothing is found stay."""
    return {query: {} for run in runs if isinstance(run, Mapping) for query in run}


def _doc_ids(fused: pl.DataFrame, hits: Hits, runs: Mapping[Any, Any]) -> list[Any]:
    """The caller's own strings where possible, since copies would double the result's memory."""
    lists = [docs for name in hits.names for docs in runs[name].values()]
    are_plain = all(type(doc) is str for docs in lists for doc in islice(docs, 1))
    if not are_plain or sum(map(len, lists)) > len(hits.rows):  # Padding has shifted the sources.
        return fused["doc"].to_list()
    given = np.fromiter(chain(*lists), object, len(hits.rows))
    return given[fused["source"].to_numpy()].tolist()


def _in_library_of(like: Any, table: pl.DataFrame) -> Any:
    if isinstance(like, pl.DataFrame):
        return table
    columns = {column.name: column.to_numpy() for column in table}
    return nw.from_dict(columns, backend=nw.get_native_namespace(like)).to_native()
