"""What a model's fitted state says of its input, where no blueprint was saved to say it."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusionkit.tables.blueprint import Blueprint, ScoreColumns

_PROBABILITIES = [[0.9, 0.1], [0.25, 0.75]]


def blueprint_of(model: Any) -> Blueprint:
    """The blueprint of a model that was fitted on arrays."""
    layout, shape = model.layout_, model.layout_.score_shape or ()
    views = {name: ScoreColumns("unsettled", []) for name in model.view_names_ if shape}
    features = {v: list(map(str, names)) if names else None for v, names in layout.columns.items()}
    classes = np.asarray(layout.classes or model.classes_).tolist()
    options = {"missing_values": layout.score_columns.missing}
    return Blueprint(
        classes,
        views,
        len(shape) == 1,
        features,
        options=options,
        is_exclusive=model.task_.is_exclusive,
        task=model.task_.name,
    )


def gave_probabilities(model: Any, name: Any) -> bool | None:
    """Whether a view of two classes was fitted on probabilities; None if nothing shows it."""
    view, columns = list(model.view_names_).index(name), model.layout_.score_columns
    if columns.lowest is not None:  # Without it, the pivots are placeholders from release 0.1.
        if columns.lowest[view] < -1:  # The stand-in for -inf is -1 for any probabilities.
            return False
        if columns.pivots is not None:
            return bool(columns.pivots[view] == 1)
    return True if _keeps_probabilities(model, view) else None


def _keeps_probabilities(model: Any, view: int) -> bool:
    """A normalizer that promises [0, 1] can leave a view as it is only if it lies there."""
    if not model.normalizer_.bounded:
        return False
    scores = np.full((len(_PROBABILITIES), len(model.view_names_), 2), np.nan)
    scores[:, view] = _PROBABILITIES
    try:
        return np.allclose(model.normalizer_.transform(scores)[:, view], _PROBABILITIES)
    except ValueError:  # It refuses probabilities for this view.
        return False
