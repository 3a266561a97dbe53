"""The columns of context, as terms of a model: an offset for a category, a curve for a number."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Annotated, Any

import attrs
import numpy as np
from scipy import sparse

import fusionkit as fk

_MOST_NUMBERS = 32
"""More columns of numbers are an embedding, in which no single one means anything."""
_N_PIECES = 8
"""Of a curve. Its prior keeps it smooth, so more would only cost time."""


@attrs.frozen(eq=False, slots=False)
class Offsets(fk.Record):
    """A row of effects for each known category. A new one has the ``default``."""

    saved_as = "category-offsets"

    levels: Annotated[np.ndarray, "levels"]
    """Sorted text. Where values were missing, "" is a level too."""
    effects: Annotated[np.ndarray, "levels", "effects"]
    default: Annotated[np.ndarray, "effects"]

    def read(self, column: np.ndarray) -> np.ndarray:
        """Each value's place among the levels, or -1."""
        return fk.find_levels(column, self._places)

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {level: place for place, level in enumerate(self.levels.tolist())}

    def __call__(self, places: fk.Array) -> fk.Array:
        xp = fk.namespace(places)
        found = xp.take(xp.asarray(self.effects), xp.maximum(places, 0), axis=0)
        return xp.where(places[:, None] < 0, xp.asarray(self.default), found)


@attrs.frozen(eq=False, slots=False)
class Curve(fk.Record):
    """Effects that are linear between the knots, level beyond them, and zero for NaN."""

    saved_as = "curve"

    knots: Annotated[np.ndarray, "knots"]
    centre: Annotated[np.ndarray, "pieces"]
    effects: Annotated[np.ndarray, "pieces", "effects"]
    """The rise along each piece."""

    def read(self, column: np.ndarray) -> np.ndarray:
        if fk.is_traced(column):
            return column
        try:
            return np.where(column == "", np.nan, column).astype(float)
        except ValueError as error:
            raise ValueError(f"A column of context held numbers, and now text: {error}") from None

    def __call__(self, numbers: fk.Array) -> fk.Array:
        xp = fk.namespace(numbers)
        knots, numbers = xp.asarray(self.knots), numbers[:, None]
        ramps = xp.clip((numbers - knots[:-1]) / (knots[1:] - knots[:-1]), 0.0, 1.0)
        ramps = xp.where(xp.isnan(numbers), 0.0, ramps - xp.asarray(self.centre))
        return ramps @ xp.asarray(self.effects)


@attrs.frozen(eq=False, slots=False)
class Term(fk.Record):
    """What one column of a context view adds."""

    saved_as = "context-term"

    view: Any
    column: int
    function: Offsets | Curve

    def read(self, X: fk.Views) -> np.ndarray:
        return self.function.read(X.column(self.view, self.column))

    def with_coefficients(self, table: np.ndarray, default: np.ndarray) -> Term:
        """From a row of effects for each column of the design that :func:`terms` gave."""
        if isinstance(old := self.function, Curve):
            return attrs.evolve(self, function=attrs.evolve(old, effects=old.effects @ table))
        return attrs.evolve(self, function=Offsets(old.levels, table, default))


def terms(X: fk.Views) -> Iterator[tuple[Term, sparse.csr_array]]:
    """A term for each column of context that varies, with its (rows, coefficients) design."""
    for view in X.context:
        data = X.features.get(view)
        if data is None or sparse.issparse(data):
            continue
        is_narrow = len(numeric_columns(data)) <= _MOST_NUMBERS
        columns = fk.to_columns(data) if is_narrow or fk.has_categories(data) else []
        for number, column in enumerate(columns):
            found = _offsets(column) if column.dtype.kind != "f" else is_narrow and _curve(column)
            if found:
                yield Term(view, number, found[0]), found[1]


def numeric_columns(data: Any) -> list[int]:
    if not fk.has_categories(data):
        return list(range(data.shape[1] if len(getattr(data, "shape", ())) > 1 else 1))
    return [k for k, column in enumerate(fk.to_columns(data)) if column.dtype.kind == "f"]


def _offsets(column: np.ndarray) -> tuple[Offsets, sparse.csr_array] | None:
    levels, places = np.unique(column.astype(str), return_inverse=True)
    if len(levels) < 2:
        return None
    design = sparse.csr_array((np.ones(len(places)), (np.arange(len(places)), places)))
    return Offsets(levels, np.empty((len(levels), 0)), np.empty(0)), design


def _curve(column: np.ndarray) -> tuple[Curve, sparse.csr_array] | None:
    """Independent rises make a random walk. Its principal components are the design."""
    known = column[np.isfinite(column)]
    if len(known) == 0 or known.min() == known.max():
        return None
    knots = np.unique(np.quantile(known, np.linspace(0, 1, _N_PIECES + 1), method="inverted_cdf"))
    curve = Curve(knots, np.zeros(len(knots) - 1), np.eye(len(knots) - 1))
    curve = attrs.evolve(curve, centre=curve(known).mean(axis=0))
    ramps = curve(column)
    axes = np.linalg.eigh(ramps.T @ ramps)[1]
    return attrs.evolve(curve, effects=axes), sparse.csr_array(ramps @ axes)
