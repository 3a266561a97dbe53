"""A model's weights as a search engine takes them. What an engine would rank otherwise is refused.

Each function gets the formula and a placeholder for each run's own query, in the weights' order.
"""

from __future__ import annotations

import json
import math
import os
from typing import Any, NoReturn

import numpy as np

from fusionkit.errors import examples
from fusionkit.registry.names import create
from fusionkit.runtime.atomic import replacing
from fusionkit.tasks.search.estimator import RankFusion
from fusionkit.tasks.search.formula import SearchFormula, formula_of
from fusionkit.tasks.search.runs import run_names

Json = dict[str, Any]

_OPENSEARCH_LOWEST, _OPENSEARCH_MOST_RUNS, _OPENSEARCH_LARGEST_K = 0.001, 5, 10_000


def opensearch(formula: SearchFormula | None, queries: list[Json]) -> Json:
    """The body of a search pipeline, for a hybrid query."""
    if len(queries) > _OPENSEARCH_MOST_RUNS:
        raise ValueError(
            f"OpenSearch fuses at most {_OPENSEARCH_MOST_RUNS} runs, and the model uses "
            f"{len(queries)}. Fit with max_views={_OPENSEARCH_MOST_RUNS}."
        )
    if formula is None or (formula.k is None and formula.lowest != _OPENSEARCH_LOWEST):
        _refuse(
            f"OpenSearch adds reciprocal ranks, or min-max scores from {_OPENSEARCH_LOWEST} up",
            f"weighted-rrf, or weighted-sum with lowest={_OPENSEARCH_LOWEST}",
        )
    combination: Json = {"parameters": {"weights": formula.weights.tolist()}}
    if formula.k is None:
        name, processor = "normalization-processor", {"normalization": {"technique": "min_max"}}
        combination["technique"] = "arithmetic_mean"
    else:
        name, processor = "score-ranker-processor", {}
        k = _whole_k(formula.k, "OpenSearch", 1, _OPENSEARCH_LARGEST_K)
        combination |= {"technique": "rrf", "rank_constant": k}
    order = ", ".join(f"{query['run']} (top {query['depth']})" for query in queries)
    return {
        "description": f"The hybrid query's clauses, in order: {order}",
        "phase_results_processors": [{name: processor | {"combination": combination}}],
    }


def elasticsearch(formula: SearchFormula | None, queries: list[Json]) -> Json:
    """The body of a search, with a linear or an RRF retriever."""
    if formula is None or formula.lowest:
        _refuse(
            "Elasticsearch adds reciprocal ranks, or min-max scores from 0 up",
            "weighted-rrf, or weighted-sum with lowest=0",
        )
    weighted = zip(queries, formula.weights.tolist())
    retrievers = [{"retriever": query, "weight": weight} for query, weight in weighted]
    body = {"retrievers": retrievers, "rank_window_size": max(query["depth"] for query in queries)}
    if formula.k is None:
        body["retrievers"] = [retriever | {"normalizer": "minmax"} for retriever in retrievers]
        return {"retriever": {"linear": body}}
    return {"retriever": {"rrf": body | {"rank_constant": _whole_k(formula.k, "Elasticsearch", 1)}}}


def qdrant(formula: SearchFormula | None, queries: list[Json]) -> Json:
    """The arguments of ``query_points``.

    A hit counts 1 / (rank / w + K - 1) there. That is our w / (k + rank) with K = k + 1, but only
    if k is 0 or w is 1.
    """
    if formula is None or formula.k is None or (formula.k and np.ptp(formula.weights)):
        _refuse(
            "Qdrant adds reciprocal ranks, and its weights divide the rank", "weighted-rrf with k=0"
        )
    rrf: Json = {"k": _whole_k(formula.k, "Qdrant", 0) + 1}
    if np.ptp(formula.weights):
        rrf["weights"] = formula.weights.tolist()
    return {"prefetch": queries, "query": {"rrf": rrf}}


def langchain(formula: SearchFormula | None, queries: list[Json]) -> Json:
    """The arguments of ``EnsembleRetriever``."""
    if formula is None or formula.k is None:
        _refuse("LangChain adds reciprocal ranks", "weighted-rrf")
    c = _whole_k(formula.k, "LangChain", 0)
    return {"retrievers": queries, "weights": formula.weights.tolist(), "c": c}


ENGINES = {engine.__name__: engine for engine in (opensearch, elasticsearch, qdrant, langchain)}


def write_weights(model: RankFusion, path: str | os.PathLike[str], to: str | None = None) -> None:
    """What ``export`` does with a model of runs."""
    if to not in ENGINES:
        raise ValueError(
            "A model of runs is exported to a search engine. Set to= (--to) to one of "
            f"{', '.join(ENGINES)}; got {to!r}."
        )
    formula, used = formula_of(model.strategy_), model.used_views_
    if model.depths_ is None:
        raise ValueError("This model has no record of how deep its runs were. Fit it again.")
    if len(used) == 1:
        raise ValueError(f"The model uses only run {used[0]!r}, so an engine has nothing to fuse.")
    depths = dict(zip(model.view_names_, model.depths_))
    settings = ENGINES[to](formula, [{"run": str(name), "depth": depths[name]} for name in used])
    if formula is not None and formula.k is None:
        _check_scores(model)
    with replacing(path) as draft:
        draft.write_text(json.dumps(settings, indent=2) + "\n", "utf-8")


def _check_scores(model: RankFusion) -> None:
    """Ranks are the same on any scale, but a sum of scores is not."""
    if type(model.normalizer_) is not type(create("normalizer", "min-max")):
        raise ValueError(
            f"An engine scales scores by min-max, and the model by {model.normalizer_}. "
            'Fit with normalizer="min-max".'
        )
    if distances := [
        name for name in run_names(model.lower_is_better) if name in model.used_views_
    ]:
        raise ValueError(
            f"Run {examples(distances)} holds distances, which an engine turns into scores on "
            "another scale. Fit on the engine's own scores, or fit the strategy weighted-rrf."
        )


def _whole_k(k: float, engine: str, least: int, most: float = math.inf) -> int:
    if k % 1 or not least <= k <= most:
        span = f"from {least}" + (f" to {most:,}" if most < math.inf else "")
        raise ValueError(f"{engine} needs k to be a whole number {span}; the model has k={k:g}.")
    return int(k)


def _refuse(formulas: str, strategies: str) -> NoReturn:
    raise ValueError(
        f"{formulas}, so it can't rank as this model does. Fit the strategy {strategies}."
    )
