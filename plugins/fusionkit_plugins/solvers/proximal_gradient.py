"""Accelerated proximal gradient (Beck and Teboulle), with O'Donoghue and Candès's restart."""

from __future__ import annotations

import math

import numpy as np

import fusionkit as fk
from fusionkit_plugins.solvers.iterative import Iterates, Iterative, largest


class ProximalGradient(Iterative):
    """A gradient step on the graph and the anchor, then the prox of the loss, with momentum.

    The residual ``step`` is the largest move of a score, and ``prox`` the error of an inexact prox.
    """

    def iterate(self, problem: fk.Problem) -> Iterates:
        prox = problem.proximal_operator()
        curvature = problem.anchor + 2
        root = math.sqrt(problem.anchor / curvature)
        most_momentum = (1 - root) / (1 + root)
        scores, ahead = problem.initial, problem.initial.copy()
        n_since_restart = 0
        while True:
            # ahead - gradient / (2 * curvature). Arrays are reused, as they may be gigabytes.
            target = problem.diffuse(ahead)
            target += ahead
            target += problem.anchor * problem.prior
            target /= curvature
            previous, scores = scores, prox(target, 1 / (2 * curvature))
            step = np.subtract(scores, ahead, out=target)
            yield scores, {"step": largest(step), "prox": prox.error}
            np.subtract(scores, previous, out=ahead)
            n_since_restart = n_since_restart + 1 if np.einsum("ic,ic->", step, ahead) > 0 else 0
            ahead *= min(most_momentum, n_since_restart / (n_since_restart + 3))
            ahead += scores
            del previous, step, target
