"""Balanced accuracy."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.confusion import Counts, OfConfusion


@fk.component
class BalancedAccuracy(OfConfusion):
    """The mean recall of the classes that have rows. With many labels, the mean over them."""

    title = "balanced accuracy"

    def measure(self, counts: Counts, y: fk.Labels) -> np.ndarray:
        return fk.defined_mean(fk.ratio(counts.hits, counts.actual), axis=-1)
