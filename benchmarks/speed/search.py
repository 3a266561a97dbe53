"""From three run files to a fused one, beside ranx."""

from __future__ import annotations

import multiprocessing
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.speed.harness import Side, race, report

_N_QUERIES, _DEPTH = 1_500, 1_000
_POOL, _COLLECTION = 5_000, 8_841_823
"""Each run takes its best of a query's pool, drawn from as many passages as MS MARCO has."""


def write_runs(folder: Path) -> list[Path]:
    """Any two of the runs share a little under half of their documents."""
    random, shape = np.random.default_rng(0), (_N_QUERIES, _POOL)
    pools = np.array([random.choice(_COLLECTION, _POOL, replace=False) for _ in range(_N_QUERIES)])
    queries, merit = random.choice(1_200_000, _N_QUERIES, replace=False), random.normal(size=shape)
    paths = [folder / f"{name}.run" for name in ("bm25", "splade", "dense")]
    for path, scale in zip(paths, (5, 40, 0.2)):
        scores = scale * (merit + random.normal(size=shape))
        best = np.argsort(-scores)[:, :_DEPTH]
        columns = {
            "query": queries.repeat(_DEPTH),
            "Q0": "Q0",
            "doc": np.take_along_axis(pools, best, 1).ravel(),
            "rank": np.tile(np.arange(1, _DEPTH + 1), _N_QUERIES),
            "score": np.take_along_axis(scores, best, 1).ravel(),
            "tag": path.stem,
        }
        pl.DataFrame(columns).write_csv(
            path, include_header=False, separator=" ", float_precision=6
        )
    return paths


def _command(paths: list[Path], output: Path, strategy: str) -> None:
    words = [sys.executable, "-m", "fusionkit", "fuse", *paths, "-s", strategy, "-o", output]
    subprocess.run(list(map(str, words)), check=True, capture_output=True)


def _library(paths: list[Path], output: Path) -> None:
    import fusionkit as fk

    runs = {path.stem: fk.read_run(path) for path in paths}
    fk.write_run(fk.RankFusion("rrf").fit(runs).fuse(runs), output)


def _ranx(paths: list[Path], output: Path) -> None:
    import ranx

    runs = [ranx.Run.from_file(str(path), kind="trec") for path in paths]
    ranx.fuse(runs, norm=None, method="rrf").save(str(output), kind="trec")


def _alone(work: Any) -> Side:
    """In a process of its own, so that no side is charged for another's memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(race, work, rounds=1).result()[0]


def run_files(data: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        files = write_runs(Path(folder)), Path(folder) / "fused.run"
        peer = _alone(partial(_ranx, *files))
        for strategy in ("auto", "rrf"):
            ours = _alone(partial(_command, *files, strategy))
            work = f"`fusionkit fuse -s {strategy}`, three runs, against ranx's RRF"
            report(work, ours, peer, note="only our side pays for its imports")
        report("The same RRF in Python, through dicts", _alone(partial(_library, *files)), peer)
