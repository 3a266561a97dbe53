import tracemalloc

import cvxpy as cp
import numpy as np
import pytest

import fusionkit as fk
from helpers import RANKING_LOSSES


def test_clipping_the_free_prox_would_be_wrong():
    push, zero = fk.create("loss", "infinite-push"), np.zeros(1)
    np.testing.assert_allclose(push.prox(zero, zero, 10), [[0.5], [-0.5]])
    np.testing.assert_allclose(push.prox_nonnegative(zero, zero, 10), [[1], [0]])


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    ("name", "method"),
    [("infinite-push", "prox"), ("infinite-push", "prox_nonnegative"), ("pairwise-hinge", "prox")],
)
def test_prox_against_cvxpy(name, method, seed):
    random = np.random.default_rng(seed)
    # Rounding makes ties, which are where an exact prox goes wrong.
    pos, neg = (random.normal(0.3, 1, random.integers(1, 15)).round(seed % 3) for _ in range(2))
    step, loss = 10 ** random.uniform(-1, 2), fk.create("loss", name)
    p, n = (cp.Variable(len(side), nonneg=method != "prox") for side in (pos, neg))
    by_negative = cp.hstack([cp.mean(cp.pos(1 - p + n[j])) for j in range(len(neg))])
    value = cp.max(by_negative) if name == "infinite-push" else cp.mean(by_negative)
    cost = step * value + (cp.sum_squares(p - pos) + cp.sum_squares(n - neg)) / 2
    cp.Problem(cp.Minimize(cost)).solve(solver="CLARABEL")
    found = getattr(loss, method)(pos, neg, step)
    np.testing.assert_allclose(np.concatenate(found), np.r_[p.value, n.value], atol=1e-3)
    assert loss.value(p.value, n.value) == pytest.approx(value.value, abs=1e-9)


@pytest.mark.parametrize("name", RANKING_LOSSES)
def test_memory_is_linear(name):
    loss, (pos, neg) = fk.create("loss", name), np.random.default_rng(0).random((2, 20_000))
    work = (lambda p, n: loss.prox(p, n, 100.0)) if hasattr(loss, "prox") else loss.gradient
    work(pos[:2], neg[:2])
    tracemalloc.start()
    work(pos, neg)
    loss.value(pos, neg)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * pos.nbytes


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("name", ["infinite-push", "pairwise-hinge", "logistic"])
def test_weighted_prox_against_cvxpy(name, seed):
    random = np.random.default_rng(seed)
    pos, neg = (random.normal(0.3, 1, random.integers(1, 12)).round(seed % 3) for _ in range(2))
    a, b = (random.dirichlet(np.ones(len(side))) for side in (pos, neg))
    step, p, n = 10 ** random.uniform(-1, 2), cp.Variable(len(pos)), cp.Variable(len(neg))
    by_negative = cp.hstack([a @ cp.pos(1 - p + n[j]) for j in range(len(neg))])
    value = {
        "infinite-push": cp.max(by_negative),
        "pairwise-hinge": b @ by_negative,
        "logistic": a @ cp.logistic(2 - 4 * p) + b @ cp.logistic(4 * n - 2),
    }[name]
    cost = step * value + (cp.sum_squares(p - pos) + cp.sum_squares(n - neg)) / 2
    cp.Problem(cp.Minimize(cost)).solve(solver="CLARABEL")
    found = fk.create("loss", name).prox(pos, neg, step, weights=(3 * a, 7 * b))
    np.testing.assert_allclose(np.concatenate(found), np.r_[p.value, n.value], atol=1e-3)


@pytest.mark.parametrize("name", RANKING_LOSSES)
def test_a_weight_counts_as_repeated_rows(name):
    random, loss = np.random.default_rng(0), fk.create("loss", name)
    sides, counts = random.random((2, 9)), random.integers(1, 6, (2, 9))
    repeated = loss.value(*map(np.repeat, sides, counts))
    assert loss.value(*sides, weights=tuple(counts)) == pytest.approx(repeated)


def test_a_loss_without_weights_takes_only_those_of_classes():
    class Gap(fk.Loss):
        def value(self, pos, neg):
            return neg.mean() - pos.mean()

    positive = np.eye(3, dtype=bool)[[0, 0, 1, 2]]
    terms = fk.loss_terms(Gap(), positive, [3, 3, 1, 1])
    assert [term.scale for term in terms.values()] == [1.5, 0.5, 0.5]
    with pytest.raises(TypeError, match="sample weights.*Gap"):
        fk.loss_terms(Gap(), positive, [3, 2, 1, 1])
