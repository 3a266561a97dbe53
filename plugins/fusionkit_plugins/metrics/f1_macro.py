"""Macro-averaged F1."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.confusion import Counts, OfConfusion


@fk.component
class MacroF1(OfConfusion):
    """The mean F1 of the classes that are either present or predicted."""

    title = "macro-F1"

    def columns(self, y: fk.Labels) -> list[int]:
        return list(range(y.n_classes))

    def measure(self, counts: Counts, y: fk.Labels) -> np.ndarray:
        by_outcome = fk.ratio(2 * counts.hits, counts.decided + counts.actual)
        is_measured = y.task.to_outcomes(np.isin(np.arange(y.n_classes), self.columns(y)))[0]
        return fk.defined_mean(by_outcome[..., is_measured], axis=-1)
