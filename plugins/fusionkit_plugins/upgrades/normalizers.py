"""The default normalizer of earlier releases."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

import fusionkit as fk


@attrs.frozen(slots=False)
class MissingUpTo(fk.Record):
    """A view's map from release 0.1, which took scores up to ``limit`` for missing."""

    saved_as = "missing-up-to"

    limit: float
    view_map: Any

    def __call__(self, scores: fk.Array) -> fk.Array:
        return self.view_map(fk.namespace(scores).where(scores <= self.limit, np.nan, scores))

    @property
    def link(self) -> fk.Link | None:
        return self.view_map.link

    def describe(self) -> str:
        return self.view_map.describe()


def automatic_from_1(state: dict[str, Any], view_map: Callable[..., Any]) -> dict[str, Any]:
    """Version 1 took -1 or less for missing in a view that had never been negative."""
    if "links_" not in state:
        return state
    links, maps = state["links_"], []
    for view, is_never_negative in enumerate(state["is_never_negative_"]):
        own = view_map(is_probability=view not in links, link=links.get(view), slack=1e-3)
        maps.append(MissingUpTo(-1.0, own) if is_never_negative else own)
    return {"maps_": maps, "names_": state["names_"], "task_": state["task_"]}


def view_map_from_1(state: dict[str, Any]) -> dict[str, Any]:
    """A record can't change its class, so the limit is left for :func:`automatic_from_2`."""
    state["clip"] = state.pop("usual", None)
    if (limit := state.pop("missing_up_to", None)) is not None:
        state["_missing_up_to"] = limit
    return state


def automatic_from_2(state: dict[str, Any]) -> dict[str, Any]:
    """Version 2 kept the limit in the map itself, if it saved a model of version 1 again."""
    for view, own in enumerate(state.get("maps_", ())):
        if hasattr(own, "_missing_up_to"):
            state["maps_"][view] = MissingUpTo(vars(own).pop("_missing_up_to"), own)
    return state
