"""Proximal gradient: accelerated (Beck and Teboulle), with O'Donoghue and Candès's restart."""

from __future__ import annotations

import math

import numpy as np

import fusionkit as fk
from fusionkit_plugins.solvers import Iterates, largest

_MOMENTUM_DELAY = 3  # Nesterov's schedule, k / (k + 3).
_MEMORY = 0.5  # The share of its recent descent that a class may give back in one step.
_BACKTRACK = 0.5  # A refused step shrinks at least this much.
_LONGEST_MOVE = 1.0  # The span of a probability. Further off, an exponential loss may overflow.
_STIFFEST_ROW = 3.0  # Times its side's curvature. More is taken for the pull of other rows.
_SOFTENING = 0.7  # A row keeps this much of its stiffness, lest it hop across a hinge and back.
_TINY = 1e-150  # Stands in for a divisor of zero.


class ProximalGradient(fk.IterativeSolver):
    """A gradient step on the graph and the anchor, then the prox of the loss, with momentum.

    A loss with only a gradient joins the gradient step, whose length then adapts to each row.
    The residual ``step`` is the largest move of a score, and ``prox`` the error of an inexact prox.
    """

    def iterate(self, problem: fk.Problem) -> Iterates:
        has_prox = hasattr(problem.loss, "prox") or hasattr(problem.loss, "prox_nonnegative")
        if problem.terms and not has_prox and hasattr(problem.loss, "gradient"):
            return _projected_gradient(problem)
        return self._accelerated(problem)

    def _accelerated(self, problem: fk.Problem) -> Iterates:
        prox = problem.proximal_operator()
        curvature = problem.anchor + 2
        root = math.sqrt(problem.anchor / curvature)
        most_momentum = (1 - root) / (1 + root)
        scores, extrapolated = problem.initial, problem.initial.copy()
        n_since_restart = 0
        while True:
            # A gradient step of 1 / (2 * curvature). Arrays are reused, as they may be gigabytes.
            target = problem.diffuse(extrapolated)
            target += extrapolated
            target += problem.anchor * problem.prior
            target /= curvature
            previous, scores = scores, prox(target, 1 / (2 * curvature))
            step = np.subtract(scores, extrapolated, out=target)
            yield scores, {"step": largest(step), "prox": prox.error}
            np.subtract(scores, previous, out=extrapolated)
            is_downhill = np.einsum("ic,ic->", step, extrapolated) > 0
            n_since_restart = n_since_restart + 1 if is_downhill else 0
            momentum = n_since_restart / (n_since_restart + _MOMENTUM_DELAY)
            extrapolated *= min(most_momentum, momentum)
            extrapolated += scores
            del previous, step, target


def _projected_gradient(problem: fk.Problem) -> Iterates:
    """The spectral projected gradient of Birgin, Martínez and Raydan, in a diagonal metric.

    With a smooth loss the prox only clips at zero. The loss can be hundreds of times stiffer than
    the graph, on a few rows, which therefore get shorter steps of their own. Each class has its
    own step length. An iteration takes one gradient of each loss term.
    """
    loss = _SmoothLoss(problem)
    scores = np.maximum(problem.initial, 0, order="C")
    gradient, of_loss = loss.gradients(scores)
    metric = np.full(scores.shape, 2 * (problem.anchor + 1))
    curvature = np.zeros_like(of_loss)
    length, allowance = np.ones(scores.shape[1]), np.zeros(scores.shape[1])
    while True:
        move = gradient / metric
        move *= -length
        np.maximum(move, -scores, out=move)
        np.minimum(move, _LONGEST_MOVE, out=move)
        trial = scores + move
        trial_gradient, trial_of_loss = loss.gradients(trial)

        # The trapezoid rule needs no values, whose differences drown in rounding near the optimum.
        slope, trial_slope = _dot(gradient, move), _dot(trial_gradient, move)
        rise = (slope + trial_slope) / 2
        refused = ~(rise <= allowance)
        allowance = _MEMORY * np.where(refused, allowance, allowance - rise)
        if refused.any():
            trial[:, refused], trial_gradient[:, refused] = scores[:, refused], gradient[:, refused]
            np.copyto(trial_of_loss, of_loss, where=refused[loss.columns])

        secants = loss.secants(move.take(loss.cells), trial_of_loss - of_loss)
        curvature = np.maximum(secants, _SOFTENING * curvature)
        np.put(metric, loss.cells, 2 * (problem.anchor + 1) + curvature)
        bend = trial_slope - slope
        spectral = np.divide(_dot(metric * move, move), bend, out=length.copy(), where=bend > 0)
        length = np.where(refused, np.fmin(spectral, _BACKTRACK * length), spectral)

        scores, gradient, of_loss = trial, trial_gradient, trial_of_loss
        plain_step = np.minimum(gradient / (2 * (problem.anchor + 2)), scores, out=move)
        yield scores, {"step": largest(plain_step), "prox": 0.0}


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ic,ic->c", a, b)


class _SmoothLoss:
    """The loss over ``cells``: flat positions in the scores, one side of a term after another."""

    def __init__(self, problem: fk.Problem) -> None:
        self.problem, n_classes = problem, problem.prior.shape[1]
        terms = problem.terms.items()
        sides = [rows * n_classes + c for c, term in terms for rows in (term.pos, term.neg)]
        self.cells, self.sizes = np.concatenate(sides), np.array([len(side) for side in sides])
        self.columns, self.starts = self.cells % n_classes, np.cumsum(self.sizes) - self.sizes
        self.sides = [slice(start, start + size) for start, size in zip(self.starts, self.sizes)]
        scales = np.repeat([term.scale for _, term in terms], 2)
        self.weight = problem.loss_weight * np.repeat(scales, self.sizes)

    def gradients(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The whole objective's gradient, and the loss's part of it in each cell."""
        given, of_loss = scores.take(self.cells), np.empty(len(self.cells))
        for term, pos, neg in zip(self.problem.terms.values(), self.sides[::2], self.sides[1::2]):
            of_loss[pos], of_loss[neg] = term.loss.gradient(given[pos], given[neg])
        of_loss *= self.weight
        gradient = self.problem.gradient(scores)
        gradient.reshape(-1)[self.cells] += of_loss
        return gradient, of_loss

    def secants(self, move: np.ndarray, change: np.ndarray) -> np.ndarray:
        """Each cell's curvature: exact for a quadratic loss that treats rows apart."""
        work, squared = change * move, np.square(move)
        of_sides = np.add.reduceat(np.square(change), self.starts) / (
            np.add.reduceat(np.abs(work), self.starts) + _TINY
        )
        return np.minimum(
            np.abs(work) / (squared + _TINY), np.repeat(_STIFFEST_ROW * of_sides, self.sizes)
        )
