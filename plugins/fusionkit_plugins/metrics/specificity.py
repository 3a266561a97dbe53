"""Specificity at a sensitivity."""

from __future__ import annotations

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.operating_point import AtOperatingPoint


@fk.component
class Specificity(AtOperatingPoint):
    """The share of negatives below the highest threshold that finds enough positives.

    Parameters
    ----------
    sensitivity
        The share of the positives to find.
    """

    sensitivity: float = attrs.field(
        default=0.95, validator=[attrs.validators.gt(0), attrs.validators.le(1)]
    )

    @property
    def wanted(self) -> float:
        return self.sensitivity

    @property
    def title(self) -> str:
        return f"specificity at {100 * self.sensitivity:g}% sensitivity"

    def measure(self, ranking: fk.Ranking) -> np.ndarray:
        return 1 - fk.ratio(self.at_point(ranking, ranking.false), ranking.n_negative)
