"""Weights that the user states for each view."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np


def read_weights(given: Any, names: list[Any]) -> np.ndarray:
    if given is None:
        return np.ones(len(names))
    if not isinstance(given, Mapping) or not given.keys() >= set(names):
        raise ValueError(f"run_weights must be a dict with a weight for each of {names}.")
    weights = np.array([given[name] for name in names], float)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"run_weights must be finite and not negative; got {given}.")
    return weights
