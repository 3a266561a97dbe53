"""Plots in the style of scikit-learn's displays. They need the extra ``plot``."""

from fusionkit.plots.comparisons import ClassAPDisplay, DifferenceDisplay
from fusionkit.plots.curves import CalibrationDisplay, PrecisionRecallDisplay, RocCurveDisplay
from fusionkit.plots.models import (
    ContextWeightsDisplay,
    ConvergenceDisplay,
    DominantSetDisplay,
    WeightsDisplay,
)
from fusionkit.plots.queries import QueryGainDisplay
from fusionkit.plots.ranks import CriticalDifferenceDisplay
from fusionkit.plots.values import IntervalDisplay, ResidualDisplay
from fusionkit.plots.view_counts import ViewCountDisplay

__all__ = [
    "CalibrationDisplay",
    "ClassAPDisplay",
    "ContextWeightsDisplay",
    "ConvergenceDisplay",
    "CriticalDifferenceDisplay",
    "DifferenceDisplay",
    "DominantSetDisplay",
    "IntervalDisplay",
    "PrecisionRecallDisplay",
    "QueryGainDisplay",
    "ResidualDisplay",
    "RocCurveDisplay",
    "ViewCountDisplay",
    "WeightsDisplay",
]
