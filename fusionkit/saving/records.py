"""The classes, other than components, that a file may name."""

from __future__ import annotations

from fusionkit.data.labels import Labels
from fusionkit.data.layout import Layout
from fusionkit.data.square import Square
from fusionkit.data.views import Views
from fusionkit.estimators.fusion_classifier import FusionClassifier
from fusionkit.estimators.score_fusion import ScoreFusion
from fusionkit.geometry import Neighbors, Points
from fusionkit.geometry.spaces import FeatureSpace, TableSpace
from fusionkit.optimize.calibration import Link
from fusionkit.optimize.problem import Solution

# These names are part of the format, so that a class can move or be renamed.
_ESTIMATORS = {"fusion-classifier": FusionClassifier, "score-fusion": ScoreFusion}
_RECORDS = {
    "feature-space": FeatureSpace,
    "labels": Labels,
    "layout": Layout,
    "link": Link,
    "neighbors": Neighbors,
    "points": Points,
    "solution": Solution,
    "square": Square,
    "table-space": TableSpace,
    "views": Views,
}
CORE: dict[str, type] = {
    **_ESTIMATORS,
    **{getattr(cls, "saved_as", name): cls for name, cls in _RECORDS.items()},
}


def records_within(component: type, outer: dict[str, type]) -> dict[str, type]:
    """The records known inside a component. Its own win, so a new core name can't break it."""
    return outer | {record.saved_as: record for record in getattr(component, "records", ())}
