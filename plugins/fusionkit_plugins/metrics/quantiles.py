"""Metrics of quantile forecasts, whose columns' levels are the labels' ``classes``."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.base import FromReplicates, MeanOverRows, column_means


@fk.component
class MeanPinball(MeanOverRows):
    """The pinball loss, averaged over the levels. Twice this approximates the CRPS."""

    tasks = ("quantiles",)
    title = "mean pinball loss"
    greater_is_better = False
    is_share = False

    def by_row(self, y: fk.Labels, predictions: np.ndarray) -> np.ndarray:
        shortfall = y.truth - predictions
        return np.mean(shortfall * (y.classes - (shortfall < 0)), axis=1)


@fk.component
class WeightedIntervalScore(MeanPinball):
    """(|y - median| / 2 + Σ (a / 2)·IS) / (K + 1/2), over K central intervals of coverage 1 - a.

    IS is an interval's width, plus 2 / a times the distance by which it misses. The whole is
    twice the mean pinball loss. Bracher et al., "Evaluating Epidemic Forecasts in an Interval
    Format" (2021).
    """

    title = "WIS"

    def check_labels(self, y: fk.Labels) -> fk.Metric:
        super().check_labels(y)
        if not np.allclose(y.classes, 1 - y.classes[::-1]):
            raise ValueError(
                "The WIS needs levels that pair into central intervals, such as 0.1 with 0.9. "
                "Choose mean-pinball."
            )
        return self

    def by_row(self, y: fk.Labels, predictions: np.ndarray) -> np.ndarray:
        return 2 * super().by_row(y, predictions)


@fk.component
class CalibrationError(FromReplicates):
    """The mean gap between each level and the share of the outcomes below its quantile.

    Outcomes that equal the quantile count on whichever side closes the gap, so that true quantiles
    of counts have none.
    """

    tasks = ("quantiles",)
    title = "calibration error"
    greater_is_better = False

    def replicates(
        self, y: fk.Labels, predictions: np.ndarray, blocks: np.ndarray, n_blocks: int
    ) -> np.ndarray:
        below, up_to = (
            column_means(side, y, blocks, n_blocks)
            for side in (y.truth < predictions, y.truth <= predictions)
        )
        return np.abs(y.classes - y.classes.clip(below, up_to)).mean(axis=1)
