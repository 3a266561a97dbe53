"""How release 0.2 clipped the views, for classes and for numbers."""

from __future__ import annotations

from typing import Annotated, Any

import attrs
import numpy as np

import fusionkit as fk


@attrs.frozen(eq=False, slots=False)
class Tamer(fk.Record):
    """Clips each view, in its own standard units, to around the median of the row's views."""

    saved_as = "tamer"

    mean: Annotated[np.ndarray, "views", "classes"]
    deviation: Annotated[np.ndarray, "views", "one"]
    reach: Annotated[np.ndarray, "views", "one"]
    row_reach: float = 0.0
    """The reach is at least this many times the median distance among the row's own views."""
    bias: np.ndarray | float = 0.0
    """Taken off each view afterwards."""
    size_reach: float = 0.0
    """The reach is at least this share of the median's own distance from the training mean."""

    def validate(self) -> None:
        if self.reach.shape[1] != 1:
            raise ValueError("Each view needs one deviation and one reach.")

    def __call__(self, values: fk.Array) -> fk.Array:
        if values.shape[1:] != self.mean.shape:
            raise ValueError(f"A row has shape {values.shape[1:]}; fitted was {self.mean.shape}.")
        xp = fk.namespace(values)
        # A whole row of each, since NumPy is slow to broadcast along a short last axis.
        mean, deviation, limit = (
            xp.asarray(np.broadcast_to(array, self.mean.shape).copy())
            for array in (self.mean, self.deviation, self.reach)
        )
        standard = (values - mean) / deviation
        middle = _middle(standard)
        distances = standard - middle
        if self.size_reach:
            limit = xp.maximum(limit, self.size_reach * xp.abs(middle))
        if self.row_reach:
            limit = xp.maximum(limit, self.row_reach * fk.median_of_views(xp.abs(distances)))
        clipped = middle + xp.minimum(xp.maximum(distances, -limit), limit)
        return clipped * deviation + (mean - xp.asarray(self.bias))


def _middle(standard: fk.Array) -> fk.Array:
    """The median. Of two views, the one nearer to the training mean, zero, is the less suspect."""
    if standard.shape[1] == 2:
        xp = fk.namespace(standard)
        standard = xp.concat([standard, xp.zeros_like(standard[:, :1, :])], axis=1)
    return fk.median_of_views(standard)


def rename_tamer(state: dict[str, Any]) -> dict[str, Any]:
    """From version 1 of the linear stack."""
    state["clipping"] = state.pop("tamer")
    return state
