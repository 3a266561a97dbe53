"""Accelerated proximal gradient (Beck and Teboulle), with O'Donoghue and Candès's restart."""

from __future__ import annotations

import math

import numpy as np

import fusionkit as fk
from fusionkit_plugins.solvers.projected_gradient import projected_gradient
from fusionkit_plugins.solvers.residuals import Iterates, largest

_MOMENTUM_DELAY = 3  # Nesterov's schedule, k / (k + 3).


class ProximalGradient(fk.IterativeSolver):
    """A gradient step on the graph and the anchor, then the prox of the loss, with momentum.

    A loss with only a gradient joins the gradient step, whose length then adapts to each row.
    The residual ``step`` is the largest move of a score, and ``prox`` the error of an inexact prox.
    """

    def iterate(self, problem: fk.Problem) -> Iterates:
        has_prox = hasattr(problem.loss, "prox") or hasattr(problem.loss, "prox_nonnegative")
        if problem.terms and not has_prox and hasattr(problem.loss, "gradient"):
            return projected_gradient(problem)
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
