import numpy as np
import pytest
from scipy import special
from sklearn.metrics import log_loss

import fusionkit as fk
from helpers import held_out_accuracy, make_features, make_scores, make_views, strategy


def test_it_is_calibrated_and_near_the_best_possible():
    scores, y = make_scores(3000, signal=1.0)
    ideal = special.softmax(np.log(scores[1000:]).sum(axis=1), axis=1)
    proba = fk.ScoreFusion().fit(scores[:1000], y[:1000]).predict_proba(scores[1000:])
    assert log_loss(y[1000:], proba) < log_loss(y[1000:], ideal) + 0.02
    assert proba.max(axis=1).mean() == pytest.approx(np.mean(proba.argmax(1) == y[1000:]), abs=0.03)


@pytest.mark.parametrize("n_rows", [600, 6000])
def test_its_experts_see_what_no_weighting_can(n_rows):
    scores = np.random.default_rng(0).uniform(0.05, 0.95, (n_rows, 2))
    y = (np.abs(scores - 0.5).max(axis=1) < 0.3).astype(int) | (scores.min(axis=1) > 0.5)
    assert held_out_accuracy(fk.ScoreFusion(), scores, y) > 0.88
    assert held_out_accuracy(fk.ScoreFusion("weighted"), scores, y) < 0.8


def test_features_help():
    scores, y = make_scores(400, signal=0.5)
    with_features = held_out_accuracy(fk.ScoreFusion(), fk.Views(scores, make_features(y)), y)
    assert with_features > held_out_accuracy(fk.ScoreFusion(), scores, y) + 0.2


def test_unlabelled_rows_help_each_other_but_never_change_the_model():
    X, y = make_views(400)
    joint = fk.ScoreFusion().fit(X[:12], y[:12], unlabeled=X[12:])
    plain = fk.ScoreFusion().fit(X[:12], y[:12]).predict_proba(X[12:])
    np.testing.assert_allclose(joint.predict_proba(X[12:]), plain)
    truth = y[12:]
    assert np.mean(joint.unlabeled_proba_.argmax(1) == truth) > np.mean(plain.argmax(1) == truth)


def test_noise_gets_no_weight():
    scores, y = make_scores(400)
    noisy = np.concatenate([scores, make_scores(400, signal=0, seed=1)[0]], axis=1)
    model, clean = fk.ScoreFusion().fit(noisy, y), fk.ScoreFusion().fit(scores, y)
    np.testing.assert_allclose(model.predict_proba(noisy), clean.predict_proba(scores), atol=1e-3)
    assert model.fusion_weights(noisy)[:, 3:].max() < 1e-9


@pytest.mark.parametrize("copies", [1, 3])
def test_random_labels_score_at_chance(copies):
    X, _ = make_views(900)
    y, rows = np.random.default_rng(5).integers(3, size=900), np.repeat(np.arange(300), copies)
    for model, views in ((fk.ScoreFusion(), X), (fk.FusionClassifier(), X.only(X.names))):
        proba = model.fit(views[rows], y[rows]).predict_proba(views[300:])
        assert np.mean(proba.argmax(axis=1) == y[300:]) < 0.4
        assert log_loss(y[300:], proba) < np.log(3) + 0.15


def test_the_weights_are_shares_of_the_evidence():
    scores, y = make_scores()
    plain = strategy("auto", weighter="uniform", score_learner=None, vote_learner=None)
    force = np.abs(np.log(scores) - np.log(scores).mean(axis=2, keepdims=True))
    found = fk.ScoreFusion(plain).fit(scores, y).fusion_weights(scores)
    np.testing.assert_allclose(found, force / force.sum(axis=1, keepdims=True))
    X, y = make_views()
    X.scores[0, 1] = np.nan
    weights = fk.ScoreFusion().fit(X, y).fusion_weights(X)
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    assert not weights[0, 1].any()


def test_many_classes_and_views():
    scores, y = make_scores(450, 20, 150, signal=1.0)
    assert fk.ScoreFusion().fit(scores[:300], y[:300]).score(scores[300:], y[300:]) > 0.85
