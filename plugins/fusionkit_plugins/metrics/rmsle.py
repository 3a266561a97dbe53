"""The root mean squared logarithmic error."""

from __future__ import annotations

from typing import Any

import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.rmse import RootMeanSquaredError


@fk.component
class RootMeanSquaredLogError(RootMeanSquaredError):
    """The RMSE of log(1 + y). A negative prediction counts as 0."""

    title = "RMSLE"

    @property
    def task_settings(self) -> dict[str, Any]:
        return {"is_logarithmic": True}

    def check_labels(self, y: fk.Labels) -> fk.Metric:
        super().check_labels(y)
        if n_negative := np.count_nonzero(y.truth[y.weight > 0] < 0):
            raise ValueError(
                f"RMSLE takes logarithms, and y has {n_negative:,} negative value(s). "
                "Choose a metric such as rmse or mae."
            )
        return self

    def by_row(self, y: fk.Labels, predictions: np.ndarray) -> np.ndarray:
        return np.square(np.log1p(predictions.clip(0)) - np.log1p(y.truth.clip(0)))
