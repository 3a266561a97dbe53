"""The stopping rule that the built-in solvers share."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Iterator

import attrs
import numpy as np

import fusionkit as fk

Iterates = Iterator[tuple[np.ndarray, dict[str, float]]]


@fk.component
class Iterative(fk.Solver):
    """Runs :meth:`iterate` until every residual is small.

    Parameters
    ----------
    tol
        The largest residual that counts as converged, in units of the scores.
    max_iter
        The most iterations to take.
    """

    tol: float = attrs.field(default=1e-6, validator=attrs.validators.ge(0))
    max_iter: int = attrs.field(default=10_000, validator=attrs.validators.ge(1))

    @abc.abstractmethod
    def iterate(self, problem: fk.Problem) -> Iterates:
        """Yield non-negative scores and their residuals by name, for ever."""

    def solve(self, problem: fk.Problem) -> fk.Solution:
        history = []
        for scores, residuals in itertools.islice(self.iterate(problem), self.max_iter):  # noqa: B007
            history.append(residuals)
            if converged := all(value <= self.tol for value in residuals.values()):
                break
        by_name = {name: np.array([step[name] for step in history]) for name in residuals}
        return fk.Solution(scores, converged, len(history), by_name)


def largest(array: np.ndarray) -> float:
    """The largest magnitude."""
    return float(max(array.max(), -array.min()))
