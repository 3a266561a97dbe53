"""The pinball loss, also called the quantile loss."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.errors import OfErrors


@fk.component
class Pinball(OfErrors):
    """Each unit too low costs ``quantile``, and each unit too high costs ``1 - quantile``.

    Parameters
    ----------
    quantile
        The quantile to predict.
    """

    quantile: float = attrs.field(
        default=0.5, validator=[attrs.validators.gt(0), attrs.validators.lt(1)]
    )

    @property
    def title(self) -> str:
        return f"pinball loss at {self.quantile:g}"

    @property
    def task_settings(self) -> dict[str, Any]:
        return {"quantile": self.quantile}

    def by_row(self, y: fk.Labels, predictions: np.ndarray) -> np.ndarray:
        shortfall = y.truth - predictions
        return shortfall * (self.quantile - (shortfall < 0))
