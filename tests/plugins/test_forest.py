"""The forest, which is the expert for two classes."""

import attrs
import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import log_loss, roc_auc_score

import fusionkit as fk


def crossed(n_rows, seed=0):
    """The label is whether two scores agree, which no weighted sum can tell."""
    rng = np.random.default_rng(seed)
    scores = rng.random((n_rows, 2))
    return scores, ((scores[:, 0] > 0.4) & (scores[:, 1] > 0.4)) ^ (rng.random(n_rows) < 0.03)


def test_it_is_about_as_good_as_scikit_learns():
    values, y = crossed(2000)
    X = fk.Views(features={"a": values})
    ours = fk.create("learner", "forest").fit(X[:1000], y[:1000]).predict(X[1000:])
    theirs = ExtraTreesClassifier(min_samples_leaf=3, random_state=0).fit(values[:1000], y[:1000])
    assert log_loss(y[1000:], ours) < 1.1 * log_loss(y[1000:], theirs.predict_proba(values[1000:]))


def test_held_out_scores_know_nothing_of_a_rows_group():
    rng = np.random.default_rng(0)
    groups = np.arange(300).repeat(4)
    values = rng.random((300, 3))[groups] + rng.normal(0, 1e-3, (1200, 3))
    y = rng.integers(2, size=300)[groups]
    model = fk.FusionClassifier("average", "forest").fit({"a": values}, y, groups=groups)
    assert roc_auc_score(y, model.held_out_scores_[:, 0, 1]) == pytest.approx(0.5, abs=0.1)
    assert roc_auc_score(y, model.view_scores({"a": values})[:, 0, 1]) > 0.95


def test_auto_uses_it_where_two_views_interact():
    scores, y = crossed(1200)
    auto, pool = (fk.ScoreFusion(name).fit(scores[:600], y[:600]) for name in ("auto", "weighted"))
    assert "Forest" in auto.summary().notes["Experts"]
    found, plain = (log_loss(y[600:], model.predict_proba(scores[600:])) for model in (auto, pool))
    assert found < 0.7 * plain


def test_trees_that_point_outside_themselves_are_refused():
    values, y = crossed(100)
    trees = fk.create("learner", "forest").fit(fk.Views(features={"a": values}), y).trees_
    with pytest.raises(ValueError, match="nodes that they do not have"):
        attrs.evolve(trees, children=trees.children + 5).validate()


def test_mirrored_columns_give_the_same_trees_in_any_order_and_after_rounding():
    values, y = crossed(300)
    values = np.c_[values, -values]
    first = fk.Views(features={"a": values})
    labels = fk.create("task", "classification").read(first, y)
    second = fk.Views(features={"a": values[:, ::-1] * (1 + 1e-14 * np.arange(4))})
    found = [fk.create("learner", "forest").fit_held_out(X, labels) for X in (first, second)]
    np.testing.assert_allclose(*found)
