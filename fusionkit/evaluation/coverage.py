"""Tell a gain from combining views apart from one that only comes from answering more rows."""

from __future__ import annotations

from collections.abc import Sequence

import attrs
import numpy as np

from fusionkit.data.views import Views
from fusionkit.evaluation.baseline import first_available
from fusionkit.evaluation.scoring import Difference, Predictions, Scorer, difference, merit


@attrs.frozen
class SharedRows:
    """The best strategy against one view at a time, on the rows that have two or more views."""

    n_rows: int
    difference: Difference | None
    """None if these rows are too few to measure it."""


def presence(X: Views) -> np.ndarray:
    """(rows, views), True where the row has the view."""
    if X.scores is None:
        return np.column_stack([X.present(name) for name in X.names])
    return ~np.isnan(X.scores).reshape(*X.shape, -1).all(axis=2)


def best_view_of_each_row(
    by_view: Sequence[Predictions], present: np.ndarray, scorer: Scorer, metric: str
) -> Predictions:
    """Each row's answer from the best view that it has. A view is judged on the rows it has."""
    merits = [
        merit(scorer.within(rows).replicates(one, metric), metric)
        for one, rows in zip(by_view, present.T)
    ]
    return first_available(by_view, present, np.argsort(merits)[::-1].tolist())


def compare_on_shared_rows(
    fused: Predictions,
    rivals: Sequence[Predictions],
    shared: np.ndarray,
    scorer: Scorer,
    metric: str,
    n_tests: int,
    alpha: float,
) -> SharedRows:
    """Test ``fused`` against the best of its rivals, on the test rows marked in ``shared``."""
    scorer = scorer.within(shared)
    theirs = max((scorer.replicates(one, metric) for one in rivals), key=lambda r: merit(r, metric))
    change = difference(scorer.replicates(fused, metric), theirs, n_tests, alpha)
    return SharedRows(len(np.unique(scorer.rows[shared])), None if np.isnan(change.low) else change)
