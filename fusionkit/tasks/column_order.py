"""Notice score columns that fit the labels far better in another order."""

from __future__ import annotations

import warnings

import numpy as np
from scipy.optimize import linear_sum_assignment

from fusionkit.data.labels import Labels
from fusionkit.errors import examples


def warn_if_columns_seem_misplaced(scores: np.ndarray, labels: Labels) -> None:
    """Unnamed columns follow the sorted labels, which is easy to get wrong and hard to notice."""
    rows, y = labels.sample(5_000)
    if y.multilabel or len(y) < 10 * y.n_classes:
        return
    counts = np.zeros((y.n_classes, y.n_classes))
    np.add.at(counts, (y.codes, np.nansum(scores[rows], axis=1).argmax(axis=1)), 1 / len(y))
    as_given, at_best = counts.trace(), counts[linear_sum_assignment(counts, maximize=True)].sum()
    if at_best > max(0.7, as_given + 0.3):
        warnings.warn(
            f"The score columns are taken for {examples(y.classes)}, and then match {as_given:.0%} "
            f"of the labels; in another order, {at_best:.0%}. Name them with classes=.",
            stacklevel=2,
        )
