"""Upgrade the ``auto``, ``pool`` and ``gate`` of earlier releases."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusionkit_plugins.pooling.gaps import GapFiller
from fusionkit_plugins.pooling.linear import Linear
from fusionkit_plugins.pooling.predictor import Expert, Inputs, Predictor


def auto_from_1(state: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept each stage's results loose, and told an expert's input by its name."""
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


def pool_from_1(state: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had neither the mixture nor the clipping."""
    if "exponents_" in state:
        del state["multilabel_"]
        exponents = np.append(state.pop("exponents_"), 0)
        state["linear_"] = Linear(exponents, state.pop("bias_"), state.pop("mixing_"))
        state["mixture_"], state["tamer_"] = state["weights_"], None
    return state
