"""The prox of any loss under f ≥ 0, from whichever method the loss offers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import optimize

from fusionkit.optimize.terms import LossTerm
from fusionkit.runtime.threads import map_blocks

Prox = Callable[[np.ndarray, float], np.ndarray]

_TOLERANCE = 1e-10  # Far below a solver's own, so that the prox counts as exact.
_MAX_ITER = 200  # The next call starts where this one ended, so a call need not finish.
_RELAXATION = 1.5  # Douglas–Rachford converges below 2, and usually faster above 1.
_MANY_ROWS = 20_000  # From here, one class's prox repays a thread.


class ProximalOperator:
    """Applies the prox of ``loss_weight`` times ``loss`` to every class.

    ``sides`` maps a column to its :class:`LossTerm`, or to its positives' and negatives' rows.
    It keeps warm starts, so each solve needs its own.
    """

    def __init__(
        self,
        loss: Any,
        loss_weight: float,
        sides: Mapping[int, LossTerm | tuple[np.ndarray, np.ndarray]],
    ) -> None:
        self.loss, self.loss_weight = loss, loss_weight
        self.terms = {
            column: term if isinstance(term, LossTerm) else LossTerm(*term, loss)
            for column, term in sides.items()
            if loss_weight > 0
        }
        self.error = 0.0
        """How far the last call was from the true prox, when that had to be found by iteration."""
        self._starts: dict[int, np.ndarray] = {}
        if hasattr(loss, "prox_nonnegative"):
            self._solve = self._directly
        elif hasattr(loss, "prox"):
            self._solve = self._by_splitting
        elif hasattr(loss, "gradient"):
            self._solve = self._by_descent
        else:
            raise TypeError(f"To be minimised, {loss} needs prox or gradient.")

    def __call__(self, scores: np.ndarray, step: float) -> np.ndarray:
        self.error = 0.0
        result = np.maximum(scores, 0)
        terms = list(self.terms.items())

        def solve(some: slice) -> None:
            for column, term in terms[some]:
                given, solved = scores[:, column], result[:, column]
                pos, neg, weight = term.pos, term.neg, step * self.loss_weight * term.scale
                solved[pos], solved[neg] = self._solve(column, given[pos], given[neg], weight)

        map_blocks(solve, len(terms), 1 if len(scores) > _MANY_ROWS else len(terms))
        return result

    def _directly(self, column: int, pos: np.ndarray, neg: np.ndarray, step: float) -> Any:
        return self.terms[column].loss.prox_nonnegative(pos, neg, step)

    def _by_splitting(self, column: int, pos: np.ndarray, neg: np.ndarray, step: float) -> Any:
        def prox(x: np.ndarray, step: float) -> np.ndarray:
            return np.concatenate(self.terms[column].loss.prox(x[: len(pos)], x[len(pos) :], step))

        target = np.concatenate([pos, neg])
        x, self._starts[column], error = nonnegative_prox(
            prox, target, step, self._starts.get(column)
        )
        self.error = max(self.error, error)
        return x[: len(pos)], x[len(pos) :]

    def _by_descent(self, column: int, pos: np.ndarray, neg: np.ndarray, step: float) -> Any:
        loss, target = self.terms[column].loss, np.concatenate([pos, neg])

        def cost(x: np.ndarray) -> tuple[float, np.ndarray]:
            sides, move = (x[: len(pos)], x[len(pos) :]), x - target
            gradient = step * np.concatenate(loss.gradient(*sides)) + move
            return step * loss.value(*sides) + move @ move / 2, gradient

        found = optimize.minimize(
            cost,
            self._starts.get(column, np.maximum(target, 0)),
            jac=True,
            method="L-BFGS-B",
            bounds=optimize.Bounds(0, np.inf),
            options={"ftol": 0, "gtol": _TOLERANCE, "maxiter": _MAX_ITER},
        )
        x = self._starts[column] = found.x
        self.error = max(self.error, np.abs(np.minimum(x, found.jac)).max())
        return x[: len(pos)], x[len(pos) :]


def nonnegative_prox(
    prox: Prox, target: np.ndarray, step: float, start: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, float]:
    """Constrain a prox to x ≥ 0, by Douglas–Rachford splitting between it and the orthant.

    Returns the minimiser, a ``start`` for the next call, and the remaining residual.

    ``prox(target, step)`` is the unconstrained minimiser.
    """
    x = prox(target, step)
    if x.min() >= 0:
        return x, x, 0.0
    state = x if start is None else start
    for _ in range(_MAX_ITER):
        x = prox((target + state) / 2, step / 2)
        feasible = np.maximum(2 * x - state, 0)
        state = state + _RELAXATION * (feasible - x)
        if (residual := np.abs(feasible - x).max()) < _TOLERANCE:
            break
    return feasible, state, residual
