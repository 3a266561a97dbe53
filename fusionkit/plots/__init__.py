"""Plots in the style of scikit-learn's displays. They need the extra ``plot``."""

from fusionkit.plots.comparisons import ClassAPDisplay, DifferenceDisplay, PrecisionRecallDisplay
from fusionkit.plots.models import ConvergenceDisplay, DominantSetDisplay, WeightsDisplay

__all__ = [
    "ClassAPDisplay",
    "ConvergenceDisplay",
    "DifferenceDisplay",
    "DominantSetDisplay",
    "PrecisionRecallDisplay",
    "WeightsDisplay",
]
