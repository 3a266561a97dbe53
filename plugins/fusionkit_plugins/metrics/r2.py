"""The coefficient of determination."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.errors import OfErrors, output_means


@fk.component
class RSquared(OfErrors):
    """The share of the target's variance that is explained. Undefined for a constant target."""

    title = "R²"
    greater_is_better = True

    def by_row(self, y: fk.Labels, predictions: np.ndarray) -> np.ndarray:
        return np.square(predictions - y.truth)

    def replicates(
        self, y: fk.Labels, predictions: np.ndarray, blocks: np.ndarray, n_blocks: int
    ) -> np.ndarray:
        # Counted from one of its own values, a target keeps its digits and a constant one is 0.
        shifted = y.truth - y.truth[y.weight.argmax()]
        errors, mean, square = (
            output_means(values, y, blocks, n_blocks)
            for values in (self.by_row(y, predictions), shifted, np.square(shifted))
        )
        return fk.defined_mean(1 - fk.ratio(errors, square - np.square(mean)), axis=1)
