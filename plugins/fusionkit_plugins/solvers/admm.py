"""ADMM, which is Douglas–Rachford splitting on the dual, without the paper's pairs."""

from __future__ import annotations

import math

import numpy as np

import fusionkit as fk
from fusionkit_plugins.solvers.residuals import Iterates, largest

_RELAXATION = 1.6  # Over-relaxation; Boyd et al. (2011) suggest 1.5 to 1.8.
_LEAST_PENALTY = 0.3  # With no anchor, the least curvature is zero and gives no guide.
_CG_REDUCTION = 1e-3  # Of the squared residual, so 3% of its length; the rest is carried over.
_CG_FLOOR = 1e-200  # A smaller squared residual could underflow, and be divided by.


def penalty_for(problem: fk.Problem) -> float:
    """The geometric mean of the least and the greatest curvature, kept above zero."""
    return max(2 * math.sqrt(problem.anchor * (problem.anchor + 2)), _LEAST_PENALTY)


class Admm(fk.IterativeSolver):
    """Splits f = z, and alternates a sparse linear solve for f with the prox of the loss for z.

    The residuals are ``primal``, the largest gap between f and z; ``dual``, the largest move of z;
    and ``prox``, the error of an inexact prox.
    """

    def iterate(self, problem: fk.Problem) -> Iterates:
        prox = problem.proximal_operator()
        penalty = penalty_for(problem)
        smooth = scores = problem.initial
        dual = -problem.gradient(smooth) / penalty
        linear_residual, target = np.zeros_like(dual), scores - dual
        while True:
            relaxed = _RELAXATION * smooth + (1 - _RELAXATION) * scores + dual
            previous, scores = scores, prox(relaxed, 1 / penalty)
            dual = relaxed - scores
            earlier_target, target = target, scores - dual
            linear_residual += (target - earlier_target) * (penalty / 2)
            smooth = smooth + _conjugate_gradient(
                problem, 1 + problem.anchor + penalty / 2, linear_residual
            )
            gaps = {"primal": largest(smooth - scores), "dual": largest(scores - previous)}
            yield scores, gaps | {"prox": prox.error}


def _conjugate_gradient(problem: fk.Problem, diagonal: float, residual: np.ndarray) -> np.ndarray:
    """Solve ``(diagonal·I - E) x = residual`` to 3%, leaving in ``residual`` what remains.

    The rest is carried into the next solve, so the errors don't add up. All the classes share
    the matrix, and are treated as one long vector.
    """
    solution, direction = np.zeros_like(residual), residual.copy()
    size = first_size = np.einsum("ic,ic->", residual, residual)
    while size > _CG_REDUCTION * first_size and size > _CG_FLOOR:
        image = diagonal * direction - problem.diffuse(direction)
        length = size / np.einsum("ic,ic->", direction, image)
        solution += length * direction
        residual -= length * image
        previous_size, size = size, np.einsum("ic,ic->", residual, residual)
        direction = residual + (size / previous_size) * direction
    return solution
