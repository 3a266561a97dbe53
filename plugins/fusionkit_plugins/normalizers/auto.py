"""The default normalizer, which decides for each view."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.skill import skill

_ROUNDING = 1e-3
_FITTING_ROWS = 20_000


@attrs.frozen(slots=False)
class Scale(fk.Record):
    """How one view's scores become probabilities."""

    saved_as = "scale"

    link: fk.Link | None
    """None for a view that gives probabilities already."""
    missing_up_to: float | None = None


class Automatic(fk.PerViewNormalizer):
    """Keeps probabilities as they are, and calibrates any other view by log loss."""

    records = (Scale,)
    state_version = 2

    def fit_view(self, scores: np.ndarray, y: fk.Labels | None) -> Scale:
        is_kept = scores.min() >= -_ROUNDING and scores.max() <= 1 + _ROUNDING
        if y is None:
            rows = fk.sample_rows(scores, _FITTING_ROWS)
        else:
            rows, y = y.sample(_FITTING_ROWS)
            is_kept = is_kept and skill(scores[rows, None], y)[0] > -3
        is_never_negative = scores.min() >= -_ROUNDING and (is_kept or len(scores) >= 100)
        return Scale(
            None if is_kept else fk.Link.fit(scores[rows], y), -1.0 if is_never_negative else None
        )

    def transform_view(self, scores: np.ndarray, fitted: Scale) -> np.ndarray:
        if fitted.missing_up_to is not None:
            scores = np.where(scores <= fitted.missing_up_to, np.nan, scores)
        if fitted.link is not None:
            return fitted.link(scores)
        if (scores > 2).any():
            raise ValueError(
                f"was fitted on scores in [0, 1], and now reaches {np.nanmax(scores):g}."
            )
        return scores.clip(0, 1)

    @staticmethod
    def upgrade_from_1(state: dict[str, Any]) -> dict[str, Any]:
        """Version 1 took -1 or less for missing in a view that had never been negative."""
        if "links_" not in state:
            return state
        links, flags = state["links_"], enumerate(state["is_never_negative_"])
        maps = [Scale(links.get(view), -1.0 if flag else None) for view, flag in flags]
        return {"maps_": maps, "names_": state["names_"], "task_": state["task_"]}
