"""The classes, other than components, that a file may name."""

from __future__ import annotations

from typing import Any

from fusionkit.data.columns import Columns
from fusionkit.data.labels import Labels
from fusionkit.data.layout import Layout
from fusionkit.data.square import Square
from fusionkit.data.views import Views
from fusionkit.geometry import Neighbors, Points
from fusionkit.geometry.encoding import Categories, Measurements
from fusionkit.geometry.spaces import FeatureSpace, TableSpace
from fusionkit.model.summary import Summary, ViewSummary
from fusionkit.model.upgrades import OneColumnNormalizer
from fusionkit.optimize.calibration import Link
from fusionkit.optimize.decision import Decision
from fusionkit.optimize.problem import Solution
from fusionkit.tables.blueprint import Blueprint, Scale, ScoreColumns
from fusionkit.tasks.classes.classification import Classification
from fusionkit.tasks.classes.fusion_classifier import FusionClassifier
from fusionkit.tasks.classes.multilabel import Multilabel
from fusionkit.tasks.classes.score_fusion import ScoreFusion
from fusionkit.tasks.search.estimator import RankFusion
from fusionkit.tasks.search.task import Retrieval
from fusionkit.tasks.values.fusion_regressor import FusionRegressor
from fusionkit.tasks.values.intervals import GapCost, Intervals
from fusionkit.tasks.values.per_output import PerOutput
from fusionkit.tasks.values.regression_fusion import RegressionFusion
from fusionkit.tasks.values.task import Regression

_CLASSES: list[Any] = [
    *(ScoreFusion, FusionClassifier, OneColumnNormalizer, Classification, Multilabel),
    *(RegressionFusion, FusionRegressor, Regression, PerOutput, Intervals, GapCost),
    *(RankFusion, Retrieval),
    *(Views, Square, Labels, Layout, Columns, Decision, Summary, ViewSummary, Link, Solution),
    *(Blueprint, ScoreColumns, Scale),
    *(Points, Neighbors, FeatureSpace, TableSpace, Categories, Measurements),
]
CORE: dict[str, type] = {cls.saved_as: cls for cls in _CLASSES}


def records_within(component: Any, outer: dict[str, type]) -> dict[str, type]:
    """The records known inside a component. Its own win, so a new core name can't break it."""
    return outer | {record.saved_as: record for record in component.records}
