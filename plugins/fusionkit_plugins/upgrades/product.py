"""The product rule of earlier releases."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs

import fusionkit as fk


@attrs.frozen(slots=False)
class GeometricMean(fk.Record):
    """The rule of release 0.1, which knew no prior."""

    saved_as = "geometric-mean"

    exponent: float = 1.0

    def __call__(self, scores: fk.Array, task: Any) -> fk.Array:
        xp = fk.namespace(scores)
        gaps, logs = xp.isnan(scores), xp.log(xp.clip(scores, task.floor, None))
        n_views = xp.sum(xp.astype(~gaps, logs.dtype), axis=1)
        return xp.exp(self.exponent * xp.sum(xp.where(gaps, 0.0, logs), axis=1) / n_views)


def product_from_1(state: dict[str, Any], rule: Callable[..., Any]) -> dict[str, Any]:
    """Version 1 kept the rule's numbers loose, and in release 0.1 had none."""
    if state.get("prior_") is None:
        return state | {"rule_": GeometricMean()}
    numbers = [state.pop(name) for name in ("prior_", "view_priors_", "exponent_")]
    return state | {"rule_": rule(*numbers)}
