"""Samples as points in one or several views."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from fusionkit.geometry.neighbors import Neighbors, find_neighbors
from fusionkit.geometry.spaces import FeatureSpace, TableSpace
from fusionkit.interfaces.component import resolve
from fusionkit.memory import require_memory
from fusionkit.parallel import map_blocks
from fusionkit.sharing import shared
from fusionkit.views import Views

_BLOCK_CELLS = 250_000


@attrs.frozen(eq=False, slots=False)
class Points:
    """The rows of a ``Views`` as points. Each view's distance is scaled to mean 1.

    The distance between two points is the mean over the views that both have.
    """

    spaces: dict[str, Any]

    @classmethod
    def of(cls, X: Views, distance: Any = None) -> Points:
        """Fit each view's distance and scale. ``distance`` overrides ``X.metrics``."""
        spaces: dict[str, Any] = {}
        for name, data in X.features.items():
            choice = resolve("distance", distance or X.metrics.get(name, "auto"))
            spaces[name] = shared(FeatureSpace.fit, name, data, choice)
        for name, square in (X.distances | X.kernels).items():
            spaces[name] = shared(TableSpace.fit, name, square, name in X.kernels)
        return cls(spaces)

    def locate(self, X: Views) -> Points:
        """New rows, as points in these same spaces."""
        given = X.features | X.distances | X.kernels
        return Points({k: shared(type(s).locate, s, given[k]) for k, s in self.spaces.items()})

    def kept(self) -> Points:
        """These points without any precomputed matrix, to store in a model as a reference."""
        return Points({k: shared(type(s).kept, s) for k, s in self.spaces.items()})

    def view(self, name: str) -> Points:
        """The same points in one view alone."""
        return Points({name: self.spaces[name]})

    def __len__(self) -> int:
        return len(next(iter(self.spaces.values())))

    def __getitem__(self, rows: Any) -> Points:
        return Points({name: space[rows] for name, space in self.spaces.items()})

    def distances(self, other: Points | None = None) -> np.ndarray:
        """The (len(self), len(other)) distances, as a new array. ``other`` defaults to self."""
        other = self if other is None else other
        require_memory(
            24 * len(self) * len(other),
            f"A {len(self):,} × {len(other):,} matrix of distances",
            "Use fewer rows, or a method that needs no full matrix, such as auto or sslf.",
        )
        return self._mean(other, lambda a, b: shared(_between, a, b), slice(None))

    def among(self, other: Points, candidates: np.ndarray) -> np.ndarray:
        """The distances from each point i to the points ``other[candidates[i]]``."""
        return self._mean(other, lambda a, b: a.among(b, candidates), candidates)

    def kernel(self, other: Points | None = None) -> np.ndarray:
        """``exp(-distances)``. A lone view given as a kernel stays one, with mean diagonal 1."""
        other = self if other is None else other
        name, *others = self.spaces
        if not others and getattr(space := self.spaces[name], "is_kernel", False):
            return space.entries(other.spaces[name]) / space.height
        kernel = self.distances(other)

        def exponentiate(rows: slice) -> None:
            np.exp(np.negative(kernel[rows], out=kernel[rows]), out=kernel[rows])

        map_blocks(exponentiate, len(kernel), 4 * _BLOCK_CELLS // max(1, len(other)))
        return kernel

    def precomputed(self, other: Points) -> np.ndarray:
        """The entries as the user gave them, for a lone view that came as a square matrix."""
        ((name, space),) = self.spaces.items()
        return space.entries(other.spaces[name])

    def neighbors(
        self,
        k: int,
        reference: Points | None = None,
        *,
        groups: np.ndarray | None = None,
        skip_duplicates: bool = False,
    ) -> Neighbors:
        """Each point's ``k`` nearest in ``reference``, or by default among the other points.

        Among the other points, those with the same entry in ``groups`` are passed over.
        ``skip_duplicates`` also passes over any at distance zero.
        """
        return shared(find_neighbors, self, k, reference, groups, skip_duplicates)

    def _mean(self, other: Points, measure: Callable[..., np.ndarray], columns: Any) -> np.ndarray:
        total: Any = None
        n_lacking: Any = 0
        for name, mine in self.spaces.items():
            theirs = other.spaces[name]
            share = 1 / (mine.scale * len(self.spaces))
            term = np.multiply(measure(mine, theirs), share, dtype=float)
            if mine.absent is not None or theirs.absent is not None:
                lacking = _absent(mine)[:, None] | _absent(theirs)[columns]
                term[lacking] = 0
                n_lacking = n_lacking + lacking
            total = term if total is None else np.add(total, term, out=total)
        if isinstance(n_lacking, int):
            return total
        coverage = 1 - n_lacking / len(self.spaces)
        return np.divide(total, coverage, out=np.ones_like(total), where=coverage > 0)

    def _shared_as(self) -> Any:
        return self.spaces


def _between(first: Any, second: Any) -> np.ndarray:
    return first.between(second)


def _absent(space: Any) -> np.ndarray:
    return np.zeros(len(space), bool) if space.absent is None else space.absent
