"""Plots in the style of scikit-learn's displays. They need the extra ``plot``."""

from fusionkit.plots.comparisons import ClassAPDisplay, DifferenceDisplay, PrecisionRecallDisplay
from fusionkit.plots.models import (
    ContextWeightsDisplay,
    ConvergenceDisplay,
    DominantSetDisplay,
    WeightsDisplay,
)
from fusionkit.plots.ranks import CriticalDifferenceDisplay

__all__ = [
    "ClassAPDisplay",
    "ContextWeightsDisplay",
    "ConvergenceDisplay",
    "CriticalDifferenceDisplay",
    "DifferenceDisplay",
    "DominantSetDisplay",
    "PrecisionRecallDisplay",
    "WeightsDisplay",
]
