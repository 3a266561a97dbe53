"""Rows in which each view names a class, kept as they were given until their scores are needed."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from fusionkit.data.views import Views
from fusionkit.runtime.arrays import Array, is_traced, namespace
from fusionkit.runtime.memory import require_memory


class Votes(Views):
    """A vote scores 1 for its class and 0 for the others. If no view voted, all give 0.

    Those scores take as many times the memory as there are classes, so a large panel is only
    ever expanded a block of rows at a time.
    """

    given: Array
    """(rows, views): one of ``choices``, or NaN."""
    choices: np.ndarray
    """The number that stands for each class."""

    @classmethod
    def from_views(cls, X: Views, given: Array, choices: np.ndarray) -> Votes:
        votes = object.__new__(cls)
        votes.__dict__ = X.__dict__ | {"given": given, "choices": choices, "classes": None}
        votes.__dict__.pop("scores", None)
        return votes

    @functools.cached_property
    def scores(self) -> Array:
        xp = namespace(self.given)
        n_bytes = 8 * math.prod(shape := (len(self), *self.score_shape))
        require_memory(n_bytes, f"Scores of shape {shape}", "Pass the rows without labels apart.")
        is_gap = xp.isnan(self.given)
        is_gap = is_gap & ~xp.all(is_gap, axis=1, keepdims=True)
        rows = np.vstack([np.zeros(shape[2]), np.eye(shape[2]), np.full(shape[2], np.nan)])
        places = xp.where(is_gap, len(rows) - 1, xp.astype(self.votes + 1, xp.int64))
        scores = xp.take(xp.asarray(rows), xp.reshape(places, (-1,)), axis=0)
        return xp.reshape(scores, (-1, *self.score_shape))

    @property
    def score_shape(self) -> tuple[int, ...]:
        return self.given.shape[1], len(self.choices)

    @property
    def votes(self) -> Array:
        xp, numbered = namespace(self.given), enumerate(self.choices.tolist(), 1)
        dtype = xp.int64 if is_traced(self.given) else xp.int16  # onnxruntime 1.20 lacks int16.
        return sum(xp.astype(self.given == one, dtype) * k for k, one in numbered) - 1

    @property
    def has_score(self) -> np.ndarray:
        return ~np.isnan(self.given)

    @property
    def is_answerable(self) -> np.ndarray:
        return np.ones(len(self), bool)

    def __getitem__(self, rows: Any) -> Views:
        taken = self.replace(scores=self.given)[rows]
        return self.from_views(taken, taken.scores, self.choices)

    def replace(self, **fields: Any) -> Views:
        plain = super().replace(**fields)
        return plain if "scores" in fields else self.from_views(plain, self.given, self.choices)

    def matrices(self) -> list[Any]:
        return self.replace(scores=self.given).matrices()

    def cache_key(self) -> tuple[Any, ...]:
        return *self.replace(scores=self.given).cache_key(), self.choices
