"""Upgrade the learners of earlier releases."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.upgrades import drop_multilabel_flag

State = dict[str, Any]


@attrs.frozen(eq=False, slots=False)
class PointsSkippingEquals(fk.Points):
    """The points of a ``neighbors`` of release 0.1, which never let a row vote for an equal one."""

    saved_as = "points-skipping-equals"

    def locate(self, X: fk.Views) -> fk.Points:
        return PointsSkippingEquals(super().locate(X).spaces)

    def neighbors(self, k: int, reference: fk.Points | None = None, **options: Any) -> fk.Neighbors:
        options["skip_duplicates"] = True
        return super().neighbors(k, reference, **options)


def forest_from_1(state: State) -> State:
    if "trees_" not in state:
        return state
    n_outcomes = _count_outcomes(state["task_"], state["trees_"].means.shape[1])
    return state | {"pseudocount_": 0.002, "n_outcomes_": n_outcomes}


def kernel_ridge_from_1(state: State) -> State:
    return drop_multilabel_flag(state) | ({"sharpness_": 8.0} if "points_" in state else {})


def kernel_ridge_from_2(state: State) -> State:
    """Version 2 kept a sharpness for numbers too, and ignored it."""
    if "points_" in state and not isinstance(state["task_"], fk.Categorical):
        state["sharpness_"] = None
    return state


def neighbors_from_1(state: State) -> State:
    """Version 1 kept every row, and never let one vote for an equal row."""
    if "points_" not in state:
        return state
    truth = state.pop("positive_")
    # Version 1 told many labels from classes only by their two outcomes.
    if state.pop("n_outcomes_") != truth.shape[1]:
        state["task_"] = state["task_"].one_vs_rest()
    old = {"counts_": np.ones(len(truth)), "doubt_": 0.02, "skips_equal_rows_": True}
    return state | old | {"truth_": truth}


def neighbors_from_2(state: State) -> State:
    if "points_" not in state:
        return state
    if state.pop("skips_equal_rows_", False):
        state["points_"] = PointsSkippingEquals(state["points_"].spaces)
    state["pseudocount_"], state["tie_margin_"] = state.pop("doubt_"), 1e-5
    return state | {"n_outcomes_": _count_outcomes(state["task_"], len(state["frequency_"]))}


def _count_outcomes(task: fk.Task, n_columns: int) -> int:
    if not isinstance(task, fk.Categorical):
        return 0
    return 2 if task.is_multilabel else n_columns
