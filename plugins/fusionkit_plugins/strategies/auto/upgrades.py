"""Turn the ``auto`` of earlier releases into today's predictor."""

from __future__ import annotations

from typing import Any

from fusionkit_plugins.strategies.auto.gaps import GapFiller
from fusionkit_plugins.strategies.auto.predictor import Expert, Inputs, Predictor


def from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept each stage's results loose, and told an expert's input by its name."""
    del state["graph"]  # It smoothed the unlabelled rows, and had no part in predictions.
    if "weighter_" not in state:
        return state
    kept = state.pop("kept_")
    spaces = {f"the log scores of view {view}": [place] for place, view in enumerate(kept)}
    spaces["all the log scores"] = list(range(len(kept)))
    experts = [
        Expert(learner, spaces={names[0]: spaces[names[0]]})
        if names[0] in spaces
        else Expert(learner, names)
        for learner, names in state.pop("experts_")
    ]
    inputs = Inputs(state["task_"], kept, GapFiller(state.pop("mean_"), state.pop("covariance_")))
    state["predictor_"] = Predictor(inputs, None, experts, state.pop("weighter_"))
    del state["multilabel_"], state["skill_"], state["features_"]
    return state
