"""nDCG@10 on real runs, measured by trec_eval's own code.

``runs/`` has a folder for each collection, with ``*.run.gz``, ``qrels.txt.gz`` and ``halves.txt``.
Each line of the last lists the training queries of one split.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pytrec_eval

import fusionkit as fk
from benchmarks import tables

METHODS = {
    "`auto`": (fk.RankFusion(), True),
    "`auto`, unjudged": (fk.RankFusion(), False),
    "`weighted-sum`": (fk.RankFusion("weighted-sum"), True),
    "`weighted-rrf`": (fk.RankFusion("weighted-rrf"), True),
    "`weighted-rrf`, k = 0": (fk.RankFusion(fk.create("strategy", "weighted-rrf", k=0)), True),
    "`rrf`": (fk.RankFusion("rrf"), False),
    "`combsum`": (fk.RankFusion("combsum"), False),
    "best run": (fk.RankFusion(max_views=1), True),
    "infinite push": (fk.RankFusion(fk.create("strategy", "auto", loss="infinite-push")), True),
    "logistic": (fk.RankFusion(fk.create("strategy", "auto", loss="logistic")), True),
}
"""Each model, and whether it is given the judgements of half the queries."""


def run(data: Path) -> None:
    tables.header("collection", *METHODS)
    found = []
    for folder in sorted((data / "runs").iterdir()):
        runs = {path.name: fk.read_run(path) for path in sorted(folder.glob("*.run.gz"))}
        qrels = fk.read_qrels(folder / "qrels.txt.gz")
        halves = [set(line.split()) for line in (folder / "halves.txt").read_text().splitlines()]
        by_half = [[_ndcg(*one, runs, qrels, half) for one in METHODS.values()] for half in halves]
        found.append(np.mean(by_half, axis=0))
        tables.row(folder.name, *(f"{value:.1f}" for value in found[-1]))
    tables.row("**mean**", *(f"{value:.2f}" for value in np.mean(found, axis=0)))


def _ndcg(model: Any, is_judged: bool, runs: Any, qrels: Any, training: set[str]) -> float:
    known = {query: grades for query, grades in qrels.items() if query in training}
    unseen = {query: grades for query, grades in qrels.items() if query not in training}
    fused = model.fit(runs, known if is_judged else None).fuse(runs)
    results = pytrec_eval.RelevanceEvaluator(unseen, {"ndcg_cut_10"}).evaluate(fused)
    return 100 * float(np.mean([result["ndcg_cut_10"] for result in results.values()]))
