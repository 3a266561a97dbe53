"""F1 of the positive class."""

from __future__ import annotations

import fusionkit as fk
from fusionkit_plugins.metrics.f1_macro import MacroF1
from fusionkit_plugins.metrics.two_classes import OfPositiveClass


@fk.component
class F1(OfPositiveClass, MacroF1):
    """The harmonic mean of precision and recall."""

    title = "F1"
