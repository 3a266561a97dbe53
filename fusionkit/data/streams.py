"""Rows that arrive in time: their periods, their series, and what was recent in each series."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Self

import attrs
import numpy as np
from scipy import sparse

from fusionkit.data.frames import as_text, find_levels, has_categories, to_columns
from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.runtime.arrays import Array, namespace
from fusionkit.runtime.state import Record

_MOST_PERIODS = 3_000
"""The latest are replayed one by one, and all earlier ones in as many steps again."""
_LAG_PERIODS = 7
"""An outcome may be as old as the last this many periods: so a week can come series by series."""
_MOST_NUMBERS = 32
"""More columns of numbers are an embedding, in which no single one means anything."""


def periods(y: Labels) -> list[np.ndarray]:
    """The row numbers of ``y``, batched and ordered by when their outcomes became known."""
    if y.known is None:
        return [np.arange(len(y))]
    order = np.argsort(y.known, kind="stable")
    starts = np.flatnonzero(np.diff(y.known[order])) + 1
    old, recent = starts[:-_MOST_PERIODS], starts[-_MOST_PERIODS:]
    return np.split(order, np.append(old[:: len(old) // _MOST_PERIODS + 1], recent))


@attrs.frozen(eq=False, slots=False)
class Factor(Record):
    """A column of context, such as the series, whose values are numbered from 1 as they appear."""

    saved_as = "factor"

    view: Any
    column: int
    levels: Annotated[np.ndarray, "levels"]

    def read(self, X: Views) -> Array:
        """Each row's number, or 0 for a new category."""
        return find_levels(X.column(self.view, self.column), self._places) + 1

    def including(self, X: Views) -> Self:
        values = set(X.column(self.view, self.column).tolist())
        new = sorted({as_text(value) for value in values} - self._places.keys())
        return attrs.evolve(self, levels=np.append(self.levels, new)) if new else self

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {level: place for place, level in enumerate(self.levels.tolist())}


@attrs.frozen(eq=False, slots=False)
class Strata(Record):
    """The layers that rows are grouped in: each column of categories, and last, all rows as one."""

    saved_as = "strata"

    columns: list[Factor]
    """Those with the most categories come first."""
    is_complete: bool
    """Whether they are all the features and context that the rows have."""

    @classmethod
    def of(cls, X: Views, y: Labels) -> Strata:
        """The columns of text or whole numbers whose values recur, unlike a date's. No category is
        numbered yet.
        """
        # Among the outcomes of one period, each horizon was issued at a time of its own.
        clocks = [one for one in (y.issued, y.known) if one is not None] or [y.keys.astype(float)]
        thirds = [(t <= np.quantile(t, 1 / 3), t >= np.quantile(t, 2 / 3)) for t in clocks]
        found, is_complete = [], X.feature_views == X.context
        for view in X.context:
            columns = _columns(X.features.get(view))
            is_complete &= bool(columns)
            for number, values in enumerate(columns):
                is_category = values.dtype.kind != "f" or not np.any(values % 1 > 0)
                recurs = (not set(values[early]).isdisjoint(values[late]) for early, late in thirds)
                if is_category and any(recurs):
                    found.append((len(set(values)), Factor(view, number, np.array([], str))))
                else:
                    is_complete = False
        return cls([column for _, column in sorted(found, key=lambda one: -one[0])], is_complete)

    def __len__(self) -> int:
        return len(self.columns) + 1

    def including(self, X: Views) -> Self:
        return attrs.evolve(self, columns=[column.including(X) for column in self.columns])

    def read(self, X: Views) -> list[Array]:
        """For each layer, each row's group."""
        xp = namespace(X.scores)
        everyone = xp.ones_like(X.scores[:, 0, 0], dtype=xp.int64)
        return [*(column.read(X) for column in self.columns), everyone]


@attrs.frozen(eq=False, slots=False)
class DiscountedSums(Record):
    """Sums for each group of one layer. They fade with each period that the group has rows in."""

    saved_as = "discounted-sums"

    table: Annotated[np.ndarray, "groups", "sums"]
    """Its first row stays zero, for the groups that it hasn't seen."""
    half_life: float
    """In periods."""
    latest: np.ndarray = attrs.Factory(lambda: np.zeros((1, 1)))
    """For each group, in the latest period: whether it had rows, and its totals to be squared."""

    @classmethod
    def zeros(cls, n_layers: int, n_sums: int, half_life: float) -> list[DiscountedSums]:
        return [cls(np.zeros((1, n_sums)), half_life)] * n_layers

    def __call__(self, groups: Array) -> Array:
        xp = namespace(groups)
        seen = xp.where(groups < len(self.table), groups, 0)
        return xp.take(xp.asarray(self.table), seen, axis=0)

    def mean(self, groups: Array, prior_count: float = 0.0) -> Array:
        """The first sum over the second, or 0 for a group with neither."""
        xp, sums = namespace(groups), self(groups)
        return sums[:, 0] / xp.where(sums[:, 1] > 0, sums[:, 1] + prior_count, 1.0)

    def plus(
        self, groups: np.ndarray, values: np.ndarray, squares: bool = False, continues: bool = False
    ) -> DiscountedSums:
        """After a period's (rows, sums) ``values``, or more of them if it ``continues``.

        ``squares`` appends the squares of the period's totals.
        """
        order = groups.argsort(kind="stable")
        ordered = groups[order]
        starts = np.concatenate([[True], ordered[1:] != ordered[:-1]]).nonzero()[0]
        present, totals = ordered[starts], np.add.reduceat(values[order], starts)
        table = np.zeros((max(len(self.table), present[-1] + 1), self.table.shape[1]))
        table[: len(self.table)] = self.table
        latest = np.zeros((len(table), 1 + squares * values.shape[1]))
        if continues:
            latest[: len(self.latest)] = self.latest
        before, latest[present, 0] = latest[present], 1
        if squares:
            latest[present, 1:] += totals
            totals = np.concatenate([totals, totals * (totals + 2 * before[:, 1:])], axis=1)
        table[present] = 0.5 ** ((1 - before[:, :1]) / self.half_life) * table[present] + totals
        return DiscountedSums(table, self.half_life, latest)


@attrs.frozen(eq=False, slots=False)
class RecentSize(Record):
    """How large something has lately been in rows like these: a product of a factor per layer.

    Each factor is the group's discounted mean of what the earlier layers leave.
    """

    saved_as = "recent-size"

    layers: list[DiscountedSums]
    """One for each layer of the :class:`Strata`."""

    @classmethod
    def unknown(cls, n_layers: int, half_life: float) -> RecentSize:
        return cls(DiscountedSums.zeros(n_layers, 2, half_life))

    def __call__(self, groups: Sequence[Array]) -> Array:
        """0 for a row with a new category."""
        size = self.layers[0].mean(groups[0])
        for layer, its_groups in zip(self.layers[1:], groups[1:]):
            size = size * layer.mean(its_groups)
        return size

    def ratio(self, groups: Sequence[Array], sizes: Array) -> Array:
        """Each row's size over the recent one, or 1 if there is none."""
        xp, usual = namespace(sizes), self(groups)
        return xp.where(usual > 0, sizes / xp.where(usual > 0, usual, 1.0), 1.0)

    def plus(
        self,
        groups: Sequence[np.ndarray],
        sizes: np.ndarray,
        weight: np.ndarray,
        continues: bool = False,
    ) -> Self:
        layers = []
        for layer, its_groups in zip(self.layers, groups):
            sums = np.array([sizes * weight, weight]).T
            layers.append(layer.plus(its_groups, sums, continues=continues))
            factor = layers[-1].mean(its_groups)
            sizes = np.divide(sizes, factor, out=np.ones(len(sizes)), where=factor > 0)
        return attrs.evolve(self, layers=layers)


@attrs.frozen(eq=False, slots=False)
class History(Record):
    """The last few states of a model, so that a late outcome meets the forecast that was issued."""

    saved_as = "history"

    states: list[Any]
    """The last is the present one."""
    times: Annotated[np.ndarray, "states"]
    """From when each state after the first was in force."""
    delay: float = 0.0
    """The longest that an outcome has taken."""
    most: int = 12
    """How many states it keeps."""
    ends: np.ndarray = attrs.Factory(lambda: np.empty(0))
    """The times of the last few periods."""
    n_latest: int = 0
    """How many rows the latest period has had."""
    last_issued: float = -np.inf
    """When the newest forecast that it has learned from was issued."""

    @classmethod
    def starting(cls, state: Any) -> History:
        return cls([state], np.empty(0))

    def awaiting(self, y: Labels) -> History:
        """Ready to keep states for as long as these outcomes took.

        Those that lag a little count as part of the latest period. Older ones are refused, since
        what all series share would take their past for the present. The newest forecasts are
        never too old, though longer horizons of earlier ones may have ended later.
        """
        if y.known is None or y.issued is None:
            return self
        is_old = (y.known < self.ends.min(initial=np.inf)) & (y.issued < self.last_issued)
        if len(self.ends) and (n_old := is_old.sum()):
            raise ValueError(
                f"{n_old:,} of these outcomes are older than the last periods that the model has "
                "learned from. Give partial_fit all series together, in order of time. To add a "
                "series' past, call fit on all the rows. If the outcomes did arrive this late, "
                "say when with known=, which needs Views in place of a long table."
            )
        arrived = np.maximum(y.known, self.ends.max(initial=-np.inf))
        delay = max(self.delay, float(np.max(arrived - y.issued)))
        return attrs.evolve(
            self, delay=delay, last_issued=float(y.issued.max(initial=self.last_issued))
        )

    def rows_before(self, y: Labels) -> int:
        """How many rows of the period of ``y`` it has already learned from."""
        is_new = y.known is None or y.known.max() > self.ends.max(initial=-np.inf)
        return 0 if is_new else self.n_latest

    def in_force(self, y: Labels) -> Iterator[tuple[Any, np.ndarray]]:
        """Each state with its rows: the one in force at their issue, or else the oldest kept."""
        issued = np.full(len(y), np.inf) if y.issued is None else y.issued
        numbers = self.times.searchsorted(issued, "right")
        for number in sorted(set(numbers.tolist())):
            yield self.states[number], (numbers == number).nonzero()[0]

    def then(self, state: Any, y: Labels) -> History:
        """With the ``state`` that has learned from ``y``."""
        if n_before := self.rows_before(y):
            return attrs.evolve(self, states=[*self.states[:-1], state], n_latest=n_before + len(y))
        now = max([*self.times[-1:], -np.finfo(float).max if y.known is None else y.known.max()])
        states, times = [*self.states, state], np.append(self.times, now)
        # Twice the delay leaves room for a longer horizon whose first outcome is still to come.
        first = min(times.searchsorted(now - 2 * self.delay, "right"), len(times) - 1)
        states, times = states[first:], times[first:]
        if len(times) > self.most:
            crowded = 1 + int(np.argmin(times[2:] - times[:-2]))
            states, times = states[: crowded + 1] + states[crowded + 2 :], np.delete(times, crowded)
        ends = np.append(self.ends, now)[-_LAG_PERIODS:]
        return attrs.evolve(self, states=states, times=times, ends=ends, n_latest=len(y))


def _columns(data: Any) -> list[np.ndarray]:
    if data is None or sparse.issparse(data):
        return []
    is_wide = np.prod(getattr(data, "shape", ())[1:]) > _MOST_NUMBERS
    return [] if is_wide and not has_categories(data) else to_columns(data)
