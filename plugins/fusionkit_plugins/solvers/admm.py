"""ADMM, which is Douglas–Rachford splitting on the dual: on the scores, or on the paper's pairs."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from scipy import linalg

import fusionkit as fk
from fusionkit_plugins.solvers import Iterates, largest

_RELAXATION = 1.6  # Over-relaxation; Boyd et al. (2011) suggest 1.5 to 1.8.
_LEAST_PENALTY = 0.3  # With no anchor, the least curvature is zero and gives no guide.
_CG_REDUCTION = 1e-3  # Of the squared residual, so 3% of its length; the rest is carried over.
_CG_FLOOR = 1e-200  # A smaller squared residual could underflow, and be divided by.
MAX_ROWS = 3_000  # Each class factors a dense matrix, in cubic time.
MAX_PAIRS = 1_000_000  # Each iteration sorts a slack for every pair.
_PAIR_ARRAYS = 8  # The slacks, their dual, and the temporaries of one step.
_FLOAT_BYTES = 8


def _penalty_for(problem: fk.Problem) -> float:
    """The geometric mean of the least and the greatest curvature, kept above zero."""
    return max(2 * math.sqrt(problem.anchor * (problem.anchor + 2)), _LEAST_PENALTY)


class Admm(fk.IterativeSolver):
    """Splits f = z, and alternates a sparse linear solve for f with the prox of the loss for z.

    The residuals are ``primal``, the largest gap between f and z; ``dual``, the largest move of z;
    and ``prox``, the error of an inexact prox.
    """

    def iterate(self, problem: fk.Problem) -> Iterates:
        prox = problem.proximal_operator()
        penalty = _penalty_for(problem)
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


class PairwiseAdmm(fk.IterativeSolver):
    """The paper's ADMM, with a slack ``a = 1 - f_i + f_j`` for each positive i and negative j.

    This is Algorithm 1 of Liu et al., "Sample-Specific Late Fusion for Visual Category
    Recognition".

    It is the reference, for up to 3,000 rows and a million pairs a class. To reach the optimum it
    departs from the paper: f ≥ 0 has a split of its own, where the paper clips, and the penalty
    follows the size of the problem, where the paper fixes μ = 1e-4. The loss must offer
    ``prox_pair_norm(slacks, step)``. The residuals are those of ``admm``.
    """

    def iterate(self, problem: fk.Problem) -> Iterates:
        self.require(problem.loss, "prox_pair_norm")
        n_rows, n_classes = problem.prior.shape
        n_pairs = max((len(t.pos) * len(t.neg) for t in problem.terms.values()), default=0)
        if n_rows > MAX_ROWS or n_pairs > MAX_PAIRS:
            raise fk.TooLargeError(
                f"admm-pairwise takes up to {MAX_ROWS:,} rows and {MAX_PAIRS:,} pairs a class; "
                f"got {n_rows:,} and {n_pairs:,}. The solver admm finds the same optimum."
            )
        n_bytes = _FLOAT_BYTES * n_classes * (n_rows**2 + _PAIR_ARRAYS * n_pairs)
        fk.require_memory(n_bytes, "The solver admm-pairwise", "Use the solver admm.")
        for steps in zip(*(_one_class(problem, column) for column in range(n_classes))):
            columns, primal, dual = zip(*steps)
            yield np.column_stack(columns), {"primal": max(primal), "dual": max(dual)}


def _one_class(problem: fk.Problem, column: int) -> Iterator[tuple[np.ndarray, float, float]]:
    no_rows = np.empty(0, np.intp)
    term = problem.terms.get(column, fk.LossTerm(no_rows, no_rows, problem.loss))
    pos, neg, loss_weight = term.pos, term.neg, problem.loss_weight * term.scale
    penalty = _penalty_for(problem)
    pair_penalty = (penalty + loss_weight / (len(pos) + 1)) / math.sqrt(len(neg) + 1)
    factor = linalg.cho_factor(_system(problem, pos, neg, penalty, pair_penalty))

    scores = np.maximum(problem.initial[:, column], 0)
    slacks = 1 - scores[pos, None] + scores[neg]
    dual, pair_dual = np.zeros_like(scores), np.zeros_like(slacks)
    while True:
        right = 2 * problem.anchor * problem.prior[:, column] + penalty * (scores - dual)
        margins = pair_penalty * (1 - slacks + pair_dual)
        right[pos] += margins.sum(axis=1)
        right[neg] -= margins.sum(axis=0)
        smooth = linalg.cho_solve(factor, right, check_finite=False)
        previous, scores = scores, np.maximum(smooth + dual, 0)
        dual += smooth - scores
        primal, moved = largest(smooth - scores), largest(scores - previous)
        if len(pos):
            # a = a⁺ - a⁻. Only a⁺ has a cost, so a⁻ takes whatever is negative.
            actual = 1 - smooth[pos, None] + smooth[neg]
            minus = np.maximum(-actual - pair_dual, 0)
            step = loss_weight / pair_penalty
            target = actual + pair_dual + minus
            plus = fk.nonnegative_prox(term.loss.prox_pair_norm, target, step)[0]
            previous_slacks, slacks = slacks, plus - minus
            pair_dual += actual - slacks
            primal = max(primal, largest(actual - slacks))
            moved = max(moved, largest(slacks - previous_slacks))
        yield scores, primal, moved


def _system(
    problem: fk.Problem, pos: np.ndarray, neg: np.ndarray, penalty: float, pair_penalty: float
) -> np.ndarray:
    """The Hessian of the augmented Lagrangian in f."""
    matrix = -2 * problem.normalized.toarray()
    matrix[np.diag_indices_from(matrix)] += 2 + 2 * problem.anchor + penalty
    for side, other in ((pos, neg), (neg, pos)):
        matrix[side, side] += pair_penalty * len(other)
        matrix[np.ix_(side, other)] -= pair_penalty
    return matrix
