"""The root mean squared error."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.errors import OfErrors


@fk.component
class RootMeanSquaredError(OfErrors):
    """The root of the mean squared error, in the target's units."""

    title = "RMSE"

    def by_row(self, y: fk.Labels, predictions: np.ndarray) -> np.ndarray:
        return np.square(predictions - y.truth)

    def of_means(self, means: np.ndarray) -> np.ndarray:
        return np.sqrt(means.clip(0))
