"""Turn the ``auto`` of earlier releases into today's predictor."""

from __future__ import annotations

from typing import Any

from fusionkit_plugins.strategies.auto.gaps import GapFiller
from fusionkit_plugins.strategies.auto.predictor import Expert, Inputs, Predictor, credit_of


def from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept each stage's results loose, and told an expert's input by its name."""
    if "weighter_" not in state:
        return state
    kept, features = state.pop("kept_"), state.pop("features_")
    spaces = {f"the log scores of view {view}": [place] for place, view in enumerate(kept)}
    spaces["all the log scores"] = list(range(len(kept)))
    experts = [
        Expert(learner, spaces={names[0]: spaces[names[0]]})
        if names[0] in spaces
        else Expert(learner, names)
        for learner, names in state.pop("experts_")
    ]
    inputs = Inputs(state["task_"], kept, GapFiller(state.pop("mean_"), state.pop("covariance_")))
    skill = state.pop("skill_")
    credit = credit_of(experts, features if len(features) == len(skill) else [], kept, skill)
    del state["multilabel_"]
    state["predictor_"] = Predictor(inputs, experts, state.pop("weighter_"), credit)
    return state
