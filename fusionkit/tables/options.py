"""What a user may say about files whose content allows two readings."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

Source = str | os.PathLike[str]

LASTING = ("ignore", "repeats", "by_position", "missing_values", "long")
"""The options that a blueprint carries over to new files."""


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if np.iterable(value) and not np.isscalar(value) else [value]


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
    missing_values: Sequence[float | str] = attrs.field(default=None, converter=_listed)
    long: Sequence[str] = attrs.field(default=None, converter=_listed)
    header: Sequence[Source] = attrs.field(default=None, converter=_listed)
    no_header: Sequence[Source] = attrs.field(default=None, converter=_listed)
    trust: bool = False

    @property
    def implies_classes(self) -> bool:
        """Whether an option is given that only a single column of classes can have."""
        return bool(self.classes or self.confidence) or self.positive is not None

    @property
    def missing_numbers(self) -> list[float]:
        return [mark for mark in self.missing_values if not isinstance(mark, str)]

    def has_header(self, source: Source) -> bool | None:
        """What the user said of a file's first row, if anything."""
        is_names, is_data = (
            os.path.realpath(source) in map(os.path.realpath, files)
            for files in (self.header, self.no_header)
        )
        if is_names and is_data:
            raise ValueError(f"{source} is given to both --header and --no-header.")
        return is_names if is_names or is_data else None

    def lasting(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in LASTING}

    def after(self, earlier: dict[str, Any]) -> Options:
        """These options, with the earlier ones where none is given."""
        return attrs.evolve(self, **{k: getattr(self, k) or v for k, v in earlier.items()})
