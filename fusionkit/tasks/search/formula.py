"""The two ways in which search engines fuse runs."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from fusionkit.interfaces.weighter import shares


@attrs.frozen(eq=False)
class SearchFormula:
    """How a strategy ranks, in an engine's terms. Export asks for it with ``formula()``.

    Parameters
    ----------
    weights
        One for each run. They are scaled to sum to 1.
    k
        A hit counts ``weight / (k + rank)``, with ranks from 1. If None, it counts its weight times
        its normalised score.
    lowest
        What a hit gets in place of a normalised score of 0.
    """

    weights: np.ndarray = attrs.field(converter=shares)
    k: float | None = None
    lowest: float = 0.0


def formula_of(strategy: Any) -> SearchFormula | None:
    """The formula of a fitted strategy, if it has one."""
    return strategy.formula() if hasattr(strategy, "formula") else None
