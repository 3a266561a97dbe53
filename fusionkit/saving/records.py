"""The classes, other than components, that a file may name."""

from __future__ import annotations

from typing import Any

from fusionkit.data.columns import Columns
from fusionkit.data.labels import Labels
from fusionkit.data.layout import Layout
from fusionkit.data.square import Square
from fusionkit.data.views import Views
from fusionkit.estimators.fusion_classifier import FusionClassifier
from fusionkit.estimators.fusion_regressor import FusionRegressor
from fusionkit.estimators.intervals import GapCost, Intervals
from fusionkit.estimators.per_output import PerOutput
from fusionkit.estimators.rank_fusion import RankFusion
from fusionkit.estimators.regression_fusion import RegressionFusion
from fusionkit.estimators.score_fusion import ScoreFusion
from fusionkit.estimators.summary import Summary, ViewSummary
from fusionkit.estimators.upgrades import OneColumnNormalizer
from fusionkit.files.blueprint import Blueprint, Scale, ScoreColumns
from fusionkit.geometry import Neighbors, Points
from fusionkit.geometry.encoding import Categories, Measurements
from fusionkit.geometry.spaces import FeatureSpace, TableSpace
from fusionkit.optimize.calibration import Link
from fusionkit.optimize.problem import Solution
from fusionkit.tasks.classification import Classification
from fusionkit.tasks.decision import Decision
from fusionkit.tasks.multilabel import Multilabel
from fusionkit.tasks.regression import Regression
from fusionkit.tasks.retrieval import Retrieval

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
