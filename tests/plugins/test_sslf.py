import cvxpy as cp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import fusionkit as fk
from fusionkit_plugins.strategies.sslf import nearest_weights
from helpers import for_classes, held_out_accuracy, make_views, strategy


def test_the_published_objective_ignores_the_scores_and_the_default_does_not():
    X, y = make_views(80)
    scrambled = X.replace(scores=np.random.default_rng(0).permutation(X.scores))

    def gap(**params):
        model = fk.ScoreFusion(strategy("sslf", weighter="uniform", solver__tol=1e-9, **params))
        a, b = (
            model.fit(V[:40], y[:40], unlabeled=V[40:]).unlabeled_scores_ for V in (X, scrambled)
        )
        return np.abs(a - b).max()

    assert gap(anchor=0, loss_weight=1) < 1e-4
    assert gap() > 0.2


def test_a_new_row_blends_its_prior_with_its_neighbours():
    X, y = make_views(60)
    place = X.features["a"]
    X = fk.Views(X.scores, distances={"a": (D := cdist(place, place))})
    fitted = strategy("sslf", weighter="uniform", anchor=3, loss_weight=10).fit(X[:50], y[:50])
    D = D[50:, :50] / D[:50, :50][np.triu_indices(50, 1)].mean()
    affinity = np.exp(-D) * (D.argsort().argsort() < 6)
    nearby = affinity @ fitted.solution_.scores / affinity.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(fitted.fuse(X[50:]), (3 * X.scores[50:].mean(axis=1) + nearby) / 4)


def test_the_implied_weights_give_the_fused_scores():
    X, y = make_views()
    model = fk.ScoreFusion("sslf").fit(X[::2], y[::2])
    new = X[1::2].replace(scores=model.normalizer_.transform(X.scores[1::2]))
    weights = model.strategy_.implied_weights(new)
    assert weights.min() >= 0
    fused = (weights * new.scores).sum(axis=1)
    np.testing.assert_allclose(fused, model.decision_function(X[1::2]), atol=1e-5)


def test_fusion_weights_are_the_weighters_trust():
    X, y = make_views()
    model = fk.ScoreFusion(fk.create("strategy", "sslf", weighter="local-competence")).fit(X, y)
    weights = model.fusion_weights(X)
    np.testing.assert_allclose(weights, model.strategy_.weighter_.full_weights(X))
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    assert weights.min() >= 0


@pytest.mark.parametrize("fused", [0, 0.02, 0.3, 2])
def test_the_weights_are_the_nearest(fused):
    prior, scores = np.random.default_rng(0).random((2, 5))
    w = cp.Variable(5, nonneg=True)
    cp.Problem(cp.Minimize(cp.sum_squares(w - prior)), [w @ scores == fused]).solve("CLARABEL")
    found = nearest_weights(prior[None, :, None], scores[None, :, None], np.array([[fused]]))
    np.testing.assert_allclose(found.ravel(), w.value, atol=1e-5)


@pytest.mark.parametrize("name", ["sslf", "auto"])
@pytest.mark.parametrize("case", ["duplicates", "zeros", "islands", "five rows", "no features"])
def test_awkward_input(name, case):
    X, y = make_views(120)
    if case == "duplicates":
        X, y = X[np.arange(120) // 4], y[np.arange(120) // 4]
    elif case == "zeros":
        X.scores[::9] = X.features["a"][::5] = X.features["b"][:] = 0
    elif case == "islands":
        X = fk.Views(X.scores, {"a": 1e6 * y[:, None] + X.features["a"]})
    elif case == "no features":
        X = X.scores
    if case == "five rows":
        assert fk.ScoreFusion(name).fit(X[:5], y[:5]).score(X, y) > 0.6
    else:
        assert held_out_accuracy(fk.ScoreFusion(name), X, y) > 0.75


@pytest.mark.parametrize(
    "part",
    [
        {kind: name}
        for kind in ("weighter", "graph", "loss", "solver")
        for name in for_classes(kind)
        if not getattr(fk.create(kind, name), "is_pointwise", False)
    ],
    ids=str,
)
def test_any_part_will_do(part):
    X, y = make_views(60)
    model = fk.ScoreFusion(strategy("sslf", anchor=2, loss_weight=10, **part))
    assert held_out_accuracy(model, X, y) > 0.7
    assert model.strategy_.solution_.converged


@pytest.mark.parametrize(
    ("name", "params"), [("sslf", {"weighter": "uniform", "anchor": 1}), ("fixed-weight", {})]
)
def test_weights_reach_the_loss(name, params):
    X, y = make_views(60)
    model = fk.ScoreFusion(strategy(name, loss="logistic", loss_weight=10, **params))
    plain = model.fit(X, y).ranking_scores(X)
    for weight in (1 + 9 * (y == 1), 1 + np.arange(60) % 7):
        assert np.abs(model.fit(X, y, weight).ranking_scores(X) - plain).max() > 1e-3


def test_an_unfinished_solve_is_an_error():
    with pytest.raises(ValueError, match="not converged after 2 iterations"):
        fk.ScoreFusion(strategy("sslf", solver__max_iter=2)).fit(*make_views(60))
