"""Upgrade steps for estimators that earlier releases saved."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from fusionkit.data.columns import Columns, with_other_class
from fusionkit.model.task_upgrades import task_of_version_1
from fusionkit.runtime.state import Record
from fusionkit.tables.blueprint import Blueprint, ScoreColumns


@attrs.frozen(eq=False, slots=False)
class OneColumnNormalizer(Record):
    """A normalizer that release 0.1 fitted on the lone score of two classes."""

    saved_as = "one-column-normalizer"

    normalizer: Any
    scored: int

    @property
    def bounded(self) -> bool:
        return self.normalizer.bounded

    def transform(self, scores: np.ndarray) -> np.ndarray:
        mapped = self.normalizer.transform(scores[:, :, [self.scored]])[:, :, 0]
        return with_other_class(mapped, self.scored, 1.0 if self.bounded else 0.0)


def estimator_from_1(state: dict[str, Any]) -> dict[str, Any]:
    """A task replaces the multi-label flag, and the layout takes over the order of the classes."""
    if "layout_" not in state:
        return state
    if state.get("origin_") is not None:
        state["origin_"] = _blueprint_from_1(state)
    state["task_"] = task_of_version_1(state.pop("multilabel_"))
    layout, columns = state["layout_"], Columns(state.pop("columns_", None))
    if layout.score_shape is not None and len(layout.score_shape) == 1:
        scored = int(columns.order is None)
        columns = attrs.evolve(columns, scored=scored, pivots=np.ones(layout.score_shape))
        state["normalizer_"] = OneColumnNormalizer(state["normalizer_"], scored)
    state["layout_"] = attrs.evolve(layout, score_columns=columns)
    return state


def _blueprint_from_1(state: dict[str, Any]) -> Blueprint:
    """Release 0.1 kept the names of the columns, and not what they meant."""
    origin, layout = state["origin_"], state["layout_"]
    names = state["view_names_"] if layout.score_shape else []
    return Blueprint(
        classes=np.asarray(layout.classes or state["classes_"]).tolist(),
        scores={v: ScoreColumns("unsettled", origin["scores"].get(v, [])) for v in names},
        is_single=len(layout.score_shape or ()) == 1,
        features=origin["features"],
        reserved=[name for name in origin["reserved"] if name is not None],
    )
