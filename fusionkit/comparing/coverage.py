"""Tell a gain from combining views apart from one that only comes from answering more rows."""

from __future__ import annotations

from collections.abc import Sequence

import attrs
import numpy as np

from fusionkit.comparing.scoring import Difference, Predictions, Scorer
from fusionkit.data.views import Views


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
    by_view: Sequence[Predictions], present: np.ndarray, scorer: Scorer, common_scale: str
) -> Predictions:
    """Each row's answer from the best view that it has. A view is judged on the rows it has.

    Two views' scores need not be comparable, so rows are ranked by the form ``common_scale``.
    """
    merits = [scorer.merit(scorer.within(r).replicates(one)) for one, r in zip(by_view, present.T)]
    worst, *others = np.argsort(merits)
    answers = {form: values.copy() for form, values in by_view[worst].answers.items()}
    for view in others:
        for form, values in by_view[view].answers.items():
            answers[form][present[:, view]] = values[present[:, view]]
    return Predictions(answers | {"scores": answers[common_scale]})


def compare_on_shared_rows(
    fused: Predictions,
    rivals: Sequence[Predictions],
    shared: np.ndarray,
    scorer: Scorer,
    n_tests: int,
    alpha: float,
) -> SharedRows:
    """Test ``fused`` against the best of its rivals, on the test rows marked in ``shared``."""
    scorer = scorer.within(shared)
    change = scorer.difference(scorer.replicates(fused), scorer.best(rivals), n_tests, alpha)
    return SharedRows(len(np.unique(scorer.rows[shared])), None if np.isnan(change.low) else change)
