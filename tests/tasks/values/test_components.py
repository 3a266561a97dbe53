"""Stacking, scikit-learn's regressors and the weighters, in a regression."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression, MultiTaskLasso, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeRegressor

import fusionkit as fk

RANDOM = np.random.default_rng(0)
Y = 50 + 10 * RANDOM.normal(size=400)
P = Y[:, None] + RANDOM.normal(5, [1, 2, 4], (400, 3))
WEIGHT = RANDOM.uniform(1, 5, 400)


def rmse(predicted):
    return np.sqrt(np.square(predicted - Y[200:]).mean())


@pytest.mark.parametrize("views", [[0, 1], [0, 1, 2], [0, 0, 0, 1, 2]])
def test_the_default_stack_survives_copies_and_wild_values(views):
    given = P[:, views]
    least = rmse(LinearRegression().fit(given[:200], Y[:200]).predict(given[200:]))
    given[[3, 203], -1] = 1e9
    model = fk.RegressionFusion("stacking").fit(given[:200], Y[:200])
    assert rmse(model.predict(given[200:])) < 1.15 * least


def test_the_default_stack_aims_at_a_quantile():
    model = fk.RegressionFusion("stacking", metric=fk.create("metric", "pinball", quantile=0.9))
    assert np.mean(model.fit(P, Y).predict(P) >= Y) == pytest.approx(0.9, abs=0.01)


def test_any_regressor_stacks_with_weights():
    stack = fk.create("strategy", "stacking", estimator=Ridge())
    found = fk.RegressionFusion(stack).fit(P, Y, WEIGHT).predict(P)
    assert found == pytest.approx(Ridge().fit(P, Y, WEIGHT).predict(P))


@pytest.mark.parametrize("estimator", [Ridge(), MultiTaskLasso(0.1), Ridge().fit(P, P[:, :2])])
def test_any_regressor_learns_several_outputs(estimator):
    model = fk.FusionRegressor("average", estimator, views={"all": [0, 1, 2]}).fit(P, P[:, :2])
    assert model.predict(P) == pytest.approx(clone(estimator).fit(P, P[:, :2]).predict(P))


def test_weights_reach_the_regressor_in_a_search():
    search = GridSearchCV(Ridge(), {"alpha": [1.0]}, cv=2)
    model = fk.FusionRegressor("average", search, views={"all": [0, 1, 2]}).fit(P, Y, WEIGHT)
    assert model.predict(P) == pytest.approx(Ridge().fit(P, Y, WEIGHT).predict(P))


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [(LogisticRegression(), "is a classifier"), (DecisionTreeRegressor().fit(P, Y), "very rows")],
)
def test_a_wrong_learner_is_refused(estimator, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        fk.FusionRegressor("average", estimator, views={"all": [0, 1, 2]}).fit(P, Y)


@pytest.mark.parametrize("weighter", ["best-view", "greedy"])
def test_weighters_follow_the_metric(weighter):
    mostly_exact = Y + 30 * (np.arange(400) % 50 == 0)
    given, strategy = (
        np.c_[mostly_exact, P[:, 0] - 5],
        fk.create("strategy", "weighted", weighter=weighter),
    )
    squared, absolute = (
        fk.RegressionFusion(strategy, metric=metric).fit(given, Y).fusion_weights(given)[0, 0, 0]
        for metric in (None, "mae")
    )
    assert squared < 0.2
    assert absolute > 0.8


def test_weighted_passes_on_a_refusal():
    with pytest.raises(ValueError, match="regression, and the weighter LpBeta"):
        fk.RegressionFusion(fk.create("strategy", "weighted", weighter="lp-beta")).fit(P, Y)
