"""What a user may say about files whose content allows two readings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

LASTING = ("ignore", "repeats", "by_position", "missing_values")
"""The options that a blueprint carries over to new files."""


def _listed(value: Any) -> list[Any]:
    return [] if value is None else [value] if np.isscalar(value) else list(value)


@attrs.frozen(kw_only=True)
class Options:
    """The keyword arguments of :func:`read_dataset`, which describes them."""

    id_column: Sequence[str] = attrs.field(default=None, converter=_listed)
    by_position: bool = False
    repeats: bool = False
    allow_missing: bool = False
    score_columns: Sequence[str] = attrs.field(default=None, converter=_listed)
    ignore: Sequence[str] = attrs.field(default=None, converter=_listed)
    classes: Sequence[Any] = attrs.field(default=None, converter=_listed)
    positive: Any = None
    confidence: Sequence[str] = attrs.field(default=None, converter=_listed)
    missing_values: Sequence[float] = attrs.field(default=None, converter=_listed)
    trust: bool = False

    def lasting(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in LASTING}

    def after(self, earlier: dict[str, Any]) -> Options:
        """These options, with the earlier ones where none is given."""
        return attrs.evolve(self, **{k: getattr(self, k) or v for k, v in earlier.items()})
