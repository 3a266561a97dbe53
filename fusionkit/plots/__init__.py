"""Plots in the style of scikit-learn's displays. They need the extra ``plot``."""

from fusionkit.plots.comparisons import ClassAPDisplay, DifferenceDisplay
from fusionkit.plots.models import (
    ContextWeightsDisplay,
    ConvergenceDisplay,
    DominantSetDisplay,
    WeightsDisplay,
)
from fusionkit.plots.ranks import CriticalDifferenceDisplay
from fusionkit.plots.view_counts import ViewCountDisplay
from fusionkit.tasks.classes.plots import (
    CalibrationDisplay,
    PrecisionRecallDisplay,
    RocCurveDisplay,
)
from fusionkit.tasks.search.plots import QueryGainDisplay
from fusionkit.tasks.values.plots import IntervalDisplay, ResidualDisplay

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
