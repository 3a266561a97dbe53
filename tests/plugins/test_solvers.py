"""The solvers against CVXPY, on the paper's own problem: over the weights W, with every pair."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import fusionkit as fk
from helpers import make_views

SOLVERS = fk.available("solver")


class SquaredHinge(fk.Loss):
    def value(self, pos, neg):
        return np.mean((1 - pos[:, None] + neg).clip(0) ** 2)

    def gradient(self, pos, neg):
        slopes = 2 * (1 - pos[:, None] + neg).clip(0) / (len(pos) * len(neg))
        return -slopes.sum(axis=1), slopes.sum(axis=0)


SQUARED_HINGE = SquaredHinge()


def small_case(seed, shift=0.0):
    X, y = make_views(24, 2, seed)
    affinity = fk.create("graph", "knn-gaussian", k=3).fit(X).affinity_
    return X.scores, affinity, X.scores.mean(axis=1) - shift, np.eye(2, dtype=bool)[y[:12]]


def literal(scores, affinity, prior, positive, anchor, loss_weight, loss):
    """One class's optimal scores and objective."""
    dense = affinity.toarray()
    laplacian = np.eye(24) - dense / np.sqrt(np.outer(dense.sum(1), dense.sum(1)))
    f = cp.sum(cp.multiply(cp.Variable(scores.shape, nonneg=True), scores), axis=1)
    pos, neg = f[np.flatnonzero(positive)], f[np.flatnonzero(~positive)]
    hinges = cp.vstack([cp.pos(1 - pos + neg[j]) for j in range(neg.size)])
    prices = cp.hstack([cp.log_sum_exp(neg[j] - pos) - np.log(pos.size) for j in range(neg.size)])
    losses = {
        "infinite-push": cp.max(cp.sum(hinges, axis=1)) / pos.size,
        "pairwise-hinge": cp.mean(hinges),
        "logistic": cp.mean(cp.logistic(2 - 4 * pos)) + cp.mean(cp.logistic(4 * neg - 2)),
        SQUARED_HINGE: cp.mean(cp.square(hinges)),
        "p-norm-push": cp.exp((cp.log_sum_exp(4 * prices) - np.log(neg.size)) / 4),
    }
    cost = cp.quad_form(f, cp.psd_wrap(laplacian)) + anchor * cp.sum_squares(f - prior)
    value = cp.Problem(cp.Minimize(cost + loss_weight * losses[loss])).solve(solver="CLARABEL")
    return f.value, value


def both_ways(solver, seed, shift, anchor, loss_weight, loss="infinite-push"):
    scores, affinity, prior, positive = small_case(seed, shift)
    problem = fk.Problem(affinity, prior, np.arange(12), positive, loss, anchor, loss_weight)
    optima = [
        literal(scores[:, :, c], affinity, prior[:, c], positive[:, c], anchor, loss_weight, loss)
        for c in (0, 1)
    ]
    solution = fk.create("solver", solver).solve(problem)
    assert solution.converged
    assert all(len(values) == solution.n_iter for values in solution.residuals.values())
    return problem, solution, np.transpose([f for f, _ in optima]), sum(v for _, v in optima)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("anchor", "loss_weight"), [(3, 100), (0.3, 1), (10, 1000)])
@pytest.mark.parametrize("shift", [0, 0.6])
def test_anchored_solution(solver, anchor, loss_weight, shift):
    _, solution, wanted, _ = both_ways(solver, 0, shift, anchor, loss_weight)
    np.testing.assert_allclose(solution.scores, wanted, atol=2e-4)
    assert not shift or (wanted < 1e-5).any(), "f ≥ 0 should bind"


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("loss_weight", [0.1, 100])
def test_published_objective(solver, loss_weight):
    problem, solution, _, value = both_ways(solver, 1, 0, 0, loss_weight)
    assert problem.objective(solution.scores) == pytest.approx(value, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("solver", ["admm", "proximal-gradient"])
@pytest.mark.parametrize("loss", ["pairwise-hinge", "logistic", "p-norm-push"])
def test_other_losses(solver, loss):
    _, solution, wanted, _ = both_ways(solver, 2, 0.4, 2, 20, loss)
    np.testing.assert_allclose(solution.scores, wanted, atol=5e-4)


@pytest.mark.parametrize("loss", ["p-norm-push", SQUARED_HINGE], ids=str)
@pytest.mark.parametrize(("anchor", "loss_weight"), [(30, 0.1), (1, 1000), (0, 10)])
def test_a_loss_with_only_a_gradient(loss, anchor, loss_weight):
    problem, solution, wanted, value = both_ways(
        "proximal-gradient", 2, 0.4, anchor, loss_weight, loss
    )
    assert problem.objective(solution.scores) == pytest.approx(value, rel=1e-5, abs=1e-4)
    if anchor:
        np.testing.assert_allclose(solution.scores, wanted, atol=5e-4)


def test_a_gradient_and_its_prox_agree_on_weighted_rows():
    _, affinity, prior, positive = small_case(0)
    weight = np.random.default_rng(0).uniform(0.2, 5, 12)
    problem = fk.Problem(affinity, prior, np.arange(12), positive, "p-norm-push", weight=weight)
    found, wanted = (fk.create("solver", s).solve(problem) for s in ("proximal-gradient", "admm"))
    np.testing.assert_allclose(found.scores, wanted.scores, atol=1e-4)


def test_a_mismatch_names_both_sides():
    _, affinity, prior, positive = small_case(0)
    problem = fk.Problem(affinity, prior, np.arange(12), positive, "logistic")
    with pytest.raises(TypeError, match="PairwiseAdmm.*Logistic needs prox_pair_norm"):
        fk.create("solver", "admm-pairwise").solve(problem)


def test_the_pairwise_solver_refuses_large_input():
    problem = fk.Problem(sparse.csr_array((4000, 4000)), np.ones((4000, 1)), [0, 1], [[1], [0]])
    with pytest.raises(fk.TooLargeError, match="3,000 rows"):
        fk.create("solver", "admm-pairwise").solve(problem)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"affinity": np.triu(np.ones((3, 3)), 1)}, "symmetric"),
        ({"prior": np.full((3, 1), np.nan)}, "finite"),
        ({"labeled": [0, 0]}, "twice"),
        ({"anchor": -1}, "negative"),
    ],
)
def test_a_bad_problem(change, cause):
    good = {"affinity": 1 - np.eye(3), "prior": np.ones((3, 1)), "labeled": [0, 1]}
    with pytest.raises(ValueError, match=cause):
        fk.Problem(**good | change, positive=[[True], [False]])


@pytest.mark.parametrize("solver", SOLVERS)
def test_weighted_rows(solver):
    _, affinity, prior, positive = small_case(0)
    weight = np.random.default_rng(0).uniform(0.2, 5, 12)
    problem = fk.Problem(affinity, prior, np.arange(12), positive, loss_weight=10, weight=weight)
    found = fk.create("solver", solver).solve(problem).scores
    laplacian = cp.psd_wrap(np.eye(24) - problem.normalized.toarray())
    for c, side in enumerate(positive.T):
        f = cp.Variable(24, nonneg=True)
        hinges = cp.pos(1 - f[:12][side] + cp.max(f[:12][~side]))
        push = weight[side] @ hinges / (side.sum() * weight.mean())
        cost = cp.quad_form(f, laplacian) + 3 * cp.sum_squares(f - prior[:, c]) + 10 * push
        cp.Problem(cp.Minimize(cost)).solve(solver="CLARABEL")
        np.testing.assert_allclose(found[:, c], f.value, atol=3e-4)
