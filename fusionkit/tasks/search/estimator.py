"""The estimator that fuses search results."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import joblib
import numpy as np

from fusionkit.data import frames
from fusionkit.data.groups import query_starts
from fusionkit.data.labels import Labels
from fusionkit.data.layout import Layout
from fusionkit.data.views import Views
from fusionkit.errors import examples, unknown
from fusionkit.interfaces.read_metric import read_metric
from fusionkit.model.estimator import Estimator, Step
from fusionkit.model.training import Training
from fusionkit.tasks.search.candidates import Hits, all_queries
from fusionkit.tasks.search.fitting import FuseRetrieved, NormalizeRuns, RunFitting
from fusionkit.tasks.search.formula import formula_of
from fusionkit.tasks.search.matching import check_shared_ids
from fusionkit.tasks.search.runs import UNNAMED, Run, as_qrels, as_runs, is_no_match, run_names
from fusionkit.tasks.search.task import Grades, Retrieval

_UNJUDGED_QUERIES = 20
"""Without judgements there is little to learn, so fitting reads only this many of each run."""


class RankFusion(Estimator):
    """Fuse several retrievers' results, query by query.

    A run is ``{query: {document: score}}``, ``{query: [documents, best first]}``, such lists of
    (document, score) pairs, or a table with the columns query, doc, and score or rank. ``runs`` is
    a dict of runs by name, or one table with a column run. A document that a run did not retrieve
    gets no credit from it.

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
    weights_
        Each run's weight, by its name.
    depths_
        The length of each run's longest list at fit, in the order of ``view_names_``.
    """

    saved_as = "rank-fusion"
    state_version = 1
    fitting = RunFitting
    records = (NormalizeRuns, FuseRetrieved, Grades)

    task_: Retrieval
    depths_: list[int] | None = None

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

    def fit(self, runs: Any, qrels: Any = None, *, trust: bool = False) -> Self:  # type: ignore[override]
        """Learn how far to trust each run from ``qrels``, ``{query: {document: grade}}``.

        Without them, the runs count alike. Runs that have no query or no document in common are
        refused, unless ``trust`` says that their ids are right.
        """
        self._forget()
        self._check_requests(qrels)
        training = read_runs(runs, qrels, self.lower_is_better, trust)
        self._check_input(training.X, training.y)
        return self.fit_training(training)

    def fuse(self, runs: Any, depth: int | None = None) -> Any:
        """``{query: {document: score}}``, best first; or a long table, if the runs were tables.

        ``depth`` keeps only that many documents a query.
        """
        read = self._read(runs)
        fused = self._rank(read, depth)
        given = list(runs.values()) if isinstance(runs, Mapping) else [runs]
        if all(map(frames.is_table, given)):
            return fused.to_table(like=given[0])
        by_query = fused.to_dict()
        return {query: by_query[query] for query in all_queries(read)}

    def fuse_query(self, hits: Mapping[Any, Any], depth: int | None = None) -> dict[Any, float]:
        """One query's ``{document: score}``, best first, from each run's hits by its name.

        A run that is left out found nothing.
        """
        self._check_fitted()
        found = dict.fromkeys(self.used_views_, ()) | dict(hits)
        runs = self._read({name: {UNNAMED: its} for name, its in found.items()})
        return self._rank(runs, depth).to_dict()[UNNAMED]

    def score(self, runs: Any, qrels: Any, metric: Any = None) -> float:
        """A metric of the fused runs, as a mean over the judged queries. By default the model's."""
        read = self._read(runs)
        # A query that only an unused run answered is still judged.
        found = Hits.judged(self._needed(read), all_queries(read), as_qrels(qrels)).line_up()
        y = self.task_.labels(found)
        metric = read_metric(metric or self.metric or self.task_.metrics(y)[0], y)
        return metric.value(y, self.ranking_scores(found.X))

    @property
    def weights_(self) -> dict[Any, float]:
        """Each run's weight, by its name. They sum to 1, and a run that is not used has 0."""
        self._check_fitted()
        if (formula := formula_of(self.strategy_)) is not None:
            found = dict(zip(self.used_views_, formula.weights.tolist()))
        elif hasattr(self.strategy_, "weights"):
            found = {
                n: view.weight or 0.0 for n, view in zip(self.view_names_, self.summary_.views)
            }
        else:
            raise AttributeError(f"There are no weights in {self.strategy_}.")
        return dict.fromkeys(self.view_names_, 0.0) | found

    def _learn(self, X: Views, y: Labels | None, unlabeled: Views | None) -> None:
        super()._learn(X, y, unlabeled)
        lengths = np.add.reduceat(X.has_score, query_starts(X.queries)[:-1], dtype=int)
        self.depths_ = lengths.max(axis=0).tolist()

    def _read(self, runs: Any) -> dict[Any, Run]:
        self._check_fitted()
        read = as_runs(runs, self.lower_is_better)
        for name in read:
            if name not in self.view_names_:
                raise ValueError(unknown("run", name, map(str, self.view_names_)))
        return read

    def _needed(self, runs: dict[Any, Run]) -> dict[Any, Run]:
        if absent := [name for name in self.used_views_ if name not in runs]:
            raise ValueError(f"The model was fitted with run {examples(absent)}, which is absent.")
        return {name: runs[name] for name in self.used_views_}

    def _rank(self, runs: dict[Any, Run], depth: int | None) -> Run:
        if depth is not None and depth < 1:
            raise ValueError(f"depth must be at least 1; got {depth!r}.")
        hits = Hits(self._needed(runs), all_queries(runs))
        # Given all the queries, ranking_scores shares them out among joblib's workers.
        has_workers = joblib.effective_n_jobs(self.n_jobs) > 1
        return hits.rank(self.ranking_scores, depth, at_once=has_workers)

    def _map(self, step: Step, X: Any, row_shape: Any = None, finish: Any = None) -> Any:
        if not isinstance(X, Views) or X.queries is None:
            raise TypeError("Give runs to fuse or fuse_query. summary() shows each run's weight.")
        return super()._map(step, X, row_shape, finish)

    def _task_for(self, y: Any) -> Any:
        return Retrieval()

    def _notes(self) -> dict[str, str]:
        falling = run_names(self.lower_is_better)
        return {"Lower is better": ", ".join(map(str, falling))} if falling else {}


def read_runs(runs: Any, qrels: Any, lower_is_better: Any, trust: bool = False) -> Training:
    """Runs and their judgements, if any, as the rows and labels that components learn from."""
    given, task = as_runs(runs, lower_is_better), Retrieval()
    for name in run_names(lower_is_better):
        if name not in given:
            raise ValueError(unknown("run in lower_is_better:", name, map(str, given)))
    for name, run in given.items():
        if is_no_match(run.values).all():
            raise ValueError(
                f"Run {name!r} is empty or scores every document 0, so nothing can be learned "
                "about it. A retriever without scores can give lists of ids, best first."
            )
    qrels = None if qrels is None else as_qrels(qrels)
    if qrels is None:
        firsts = [query for run in given.values() for query in run.answered()[:_UNJUDGED_QUERIES]]
        found, y = Hits(given, firsts).line_up(), None
    else:
        found = Hits.judged(given, all_queries(given), qrels).line_up()
        y = task.labels(found)
    if not trust:
        check_shared_ids(given.values(), qrels)
    return Training(task, found.X, y, np.arange(1), Layout.of(found.X))
