"""Time every feature, beside its fastest peer where it has one. Each case gets a new process."""

from __future__ import annotations

import multiprocessing
import pkgutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from joblib.externals.loky import get_reusable_executor

from benchmarks import tables

CASES = {
    "auto": "peers:auto_from_scores",
    "ensembles": "tasks:ensembles",
    "sslf": "peers:sslf_on_fashion",
    "classifier": "peers:fusion_classifier",
    "compare": "peers:compare_ten",
    "contributions": "peers:contributions",
    "one-row": "peers:one_row",
    "regression": "tasks:regression",
    "search": "search:run_files",
    "solvers": "parts:solvers",
    "losses": "parts:gradient_losses",
    "distances": "parts:distances",
    "dominant-sets": "parts:dominant_sets",
    "growth": "defaults:growth",
    "coverage": "defaults:coverage",
    "auto-growth": "scale:auto_growth",
    "sslf-growth": "scale:sslf_growth",
    "gate-growth": "scale:gate_growth",
    "regression-growth": "scale:regression_growth",
    "search-growth": "scale:search_growth",
    "graph": "scale:graph",
    "fashion": "scale:all_of_fashion",
    "limits": "scale:limits",
    "first-call": "shell:first_call",
    "commands": "shell:commands",
    "regression-commands": "shell:regression_commands",
    "components": "parts:every_component",
}


def run(data: Path, cases: list[str]) -> None:
    tables.header("work", "fusionkit", "peak memory", "peer", "its peak", "ratio", "note")
    for case in cases:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(_run_case, CASES[case], data).result()


def _run_case(name: str, data: Path) -> None:
    pkgutil.resolve_name(f"{__name__}.{name}")(data)
    get_reusable_executor().shutdown()  # Its idle workers would hold this process for minutes.
