"""What a comparison needs to know of search."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from fusionkit.comparing.task_comparison import TaskComparison
from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.model.training import Training
from fusionkit.tasks.search.estimator import read_runs

_FEWEST_QUERIES = 10
"""With fewer, a few like gains can pass the t-test by luck."""


class RunComparison(TaskComparison):
    strategies = ("auto", "rrf", "combsum")
    proxy = "auto"
    view_normalizer = "identity"  # Rescaling would change which scores tie.
    view_noun = "run"
    options = ("lower_is_better", "trust")

    def read(self, X: Any, y: Any, *, is_inferred: bool, cv: Any, **options: Any) -> Training:
        if not isinstance(cv, numbers.Integral):
            raise ValueError(
                "For runs, cv must be a number of folds, which are made of whole queries."
            )
        training = read_runs(X, y, options.get("lower_is_better"), options.get("trust", False))
        assert training.y is not None
        if (n_queries := _count_queries(training.y)) < _FEWEST_QUERIES:
            raise ValueError(
                f"Comparing runs takes at least {_FEWEST_QUERIES} judged queries; the runs and the "
                f"qrels share {n_queries}."
            )
        return training

    def presence(self, X: Views) -> np.ndarray:
        """To leave a document out is a run's answer, and is scored like any other."""
        return np.ones((len(X), len(X.names)), bool)

    def fallback(self, y: Labels) -> dict[str, np.ndarray]:
        return {"scores": np.full((1, 1), -np.inf)}

    def describe_rows(self, n_rows: int, y: Labels) -> str:
        return f"{_count_queries(y):,} held-out queries"


def _count_queries(y: Labels) -> int:
    return int(y.units.max()) + 1
