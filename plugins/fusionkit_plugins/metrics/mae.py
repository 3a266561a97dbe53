"""The mean absolute error."""

from __future__ import annotations

from typing import Any

import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.errors import OfErrors


@fk.component
class MeanAbsoluteError(OfErrors):
    """The mean size of the errors, in the target's units. The median minimises it."""

    title = "MAE"

    @property
    def task_settings(self) -> dict[str, Any]:
        return {"quantile": 0.5}

    def by_row(self, y: fk.Labels, predictions: np.ndarray) -> np.ndarray:
        return np.abs(predictions - y.truth)
