"""A table with categories as a matrix, in which its rows have distances."""

from __future__ import annotations

from typing import Annotated, Any

import attrs
import numpy as np

from fusionkit.data import frames
from fusionkit.runtime.arrays import namespace
from fusionkit.runtime.state import Record

_MOST_WIDTH = 32
"""A column with more categories gets random codes this long, which are about equally far apart."""


@attrs.frozen(eq=False, slots=False)
class Categories(Record):
    """Each category has a code. A new one lies at the codes' mean."""

    saved_as = "categories"

    levels: list[str]
    codes: Annotated[np.ndarray, "levels", "width"]

    @classmethod
    def fit(cls, column: np.ndarray, is_merged: bool) -> Categories:
        levels, counts = np.unique(column[~frames.is_missing(column)], return_counts=True)
        # A category of one row, such as an id, has nothing to teach.
        if len(levels) > _MOST_WIDTH and not is_merged:
            levels, counts = levels[counts > 1], counts[counts > 1]
        codes = np.eye(len(levels), max(1, min(len(levels), _MOST_WIDTH)))
        if len(levels) > _MOST_WIDTH:
            codes = np.random.default_rng(0).choice([-1, 1], codes.shape) / np.sqrt(_MOST_WIDTH)
        return cls(levels.tolist(), codes - counts @ codes / max(1, counts.sum()))

    def encode(self, column: np.ndarray) -> np.ndarray:
        xp, places = namespace(column), self._places(column)
        missing, new = np.full(self.codes.shape[1], np.nan), np.zeros(self.codes.shape[1])
        return xp.take(xp.asarray(np.vstack([self.codes, missing, new])), places, axis=0)

    def unknown(self, column: np.ndarray) -> np.ndarray:
        return self._places(column) < 0

    def _places(self, column: np.ndarray) -> np.ndarray:
        """Among the levels; -2 for a gap, and -1 for a new category."""
        places = {level: place for place, level in enumerate(self.levels)}
        return frames.find_levels(column, {"": -2} | places)


@attrs.frozen(eq=False, slots=False)
class Measurements(Record):
    """A column of numbers beside the categories, in standard units so that all count alike."""

    saved_as = "measurements"

    mean: float
    deviation: float

    @classmethod
    def fit(cls, column: np.ndarray) -> Measurements:
        known = column[~np.isnan(column)]
        return cls(float(known.mean()), float(known.std()) or 1.0) if len(known) else cls(0.0, 1.0)

    def encode(self, column: np.ndarray) -> np.ndarray:
        return (frames.as_floats(column)[:, None] - self.mean) / self.deviation

    def unknown(self, column: np.ndarray) -> np.ndarray:
        return frames.is_missing(column)


Encoding = list[Categories | Measurements]


def fit_encoding(data: Any, is_merged: bool) -> Encoding:
    columns = frames.to_columns(data)
    return [
        Measurements.fit(c) if c.dtype.kind == "f" else Categories.fit(c, is_merged)
        for c in columns
    ]


def encode(encoding: Encoding, data: Any) -> np.ndarray:
    columns = zip(encoding, frames.to_columns(data), strict=True)
    parts = [encoder.encode(column) for encoder, column in columns]
    return namespace(parts[0]).concat(parts, axis=1)
