"""The mean absolute percentage error."""

from __future__ import annotations

from typing import Any

import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.errors import OfErrors


@fk.component
class MeanAbsolutePercentageError(OfErrors):
    """The mean size of the errors, each as a share of its true value."""

    title = "MAPE"
    is_share = True

    @property
    def task_settings(self) -> dict[str, Any]:
        return {"quantile": 0.5, "is_relative": True}

    def check_labels(self, y: fk.Labels) -> fk.Metric:
        super().check_labels(y)
        if n_zeros := np.count_nonzero(y.truth[y.weight > 0] == 0):
            raise ValueError(
                f"MAPE divides by the target, and y has {n_zeros:,} zero(s). "
                "Choose a metric such as mae or rmsle."
            )
        return self

    def by_row(self, y: fk.Labels, predictions: np.ndarray) -> np.ndarray:
        return fk.ratio(np.abs(predictions - y.truth), np.abs(y.truth), 0.0)
