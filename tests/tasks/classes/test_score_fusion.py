"""ScoreFusion as a scikit-learn classifier."""

import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

import fusionkit as fk
from helpers import make_scores, make_views

EXCUSED = {
    "check_sample_weight_equivalence_on_dense_data": "A repeated row is held out with its copies.",
    "check_dataframe_column_names_consistency": "Columns are matched by name, not refused.",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [fk.ScoreFusion(), fk.ScoreFusion("sslf")], ids=repr)
def test_scikit_learns_own_checks(model):
    results = check_estimator(model, expected_failed_checks=EXCUSED, on_fail=None)
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert sum(r["status"] == "passed" for r in results) > 40


@pytest.mark.parametrize("name", ["sslf", "max", "min", "product", "fixed-weight", "borda"])
def test_two_classes_are_ordered_as_their_probabilities(name):
    scores, y = make_scores(n_classes=2)
    model = fk.ScoreFusion(name).fit(scores[:100], y[:100])
    order = np.argsort(model.decision_function(scores[100:]))
    assert np.diff(model.predict_proba(scores[100:])[order, 1]).min() > -1e-12


@pytest.mark.parametrize("given", ["features", "distances"])
def test_nested_grid_search(given):
    X, y = make_views(90)
    if given == "distances":
        X = fk.Views(X.scores, distances={name: cdist(M, M) for name, M in X.features.items()})
    pipeline = make_pipeline(FunctionTransformer(), fk.ScoreFusion("sslf"))
    grid = {"scorefusion__strategy__graph__k": [3, 9], "scorefusion__strategy__anchor": [3.0]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise")
    assert cross_val_score(search, X, y, cv=2, error_score="raise").min() > 0.8
    assert search.fit(X, y).best_estimator_[-1].strategy_.graph_.k in (3, 9)
    assert pipeline[-1].strategy == "sslf"


def test_clone_and_pickle():
    X, y = make_views()
    model = fk.ScoreFusion().fit(X, y)
    for other in (pickle.loads(pickle.dumps(model)), clone(model).fit(X, y)):
        np.testing.assert_allclose(other.predict_proba(X), model.predict_proba(X), atol=1e-12)


def test_cross_val_predict_with_named_classes():
    scores, y = make_scores()
    names = np.array(["pear", "apple", "fig"])
    X = fk.Views(scores, classes=names)
    proba = cross_val_predict(fk.ScoreFusion("average"), X, names[y], method="predict_proba")
    np.testing.assert_allclose(proba, scores.mean(axis=1)[:, np.argsort(names)])


@pytest.mark.parametrize("name", ["auto", "sslf", "likelihood-ratio", "average"])
def test_predictions_agree_with_each_other_in_any_batch(name):
    X, y = make_views(2600)
    model = fk.ScoreFusion(name).fit(X[:100], y[:100])
    proba = model.predict_proba(X)
    np.testing.assert_array_equal(model.predict(X), proba.argmax(axis=1))
    np.testing.assert_array_equal(model.decision_function(X).argmax(axis=1), proba.argmax(axis=1))
    np.testing.assert_allclose(model.predict_proba(X[[2500]]), proba[[2500]], atol=1e-9)
    assert model.predict_proba(X[:0]).shape == (0, 3)


def test_two_classes_from_one_score():
    scores, y = make_scores(n_classes=2)
    model = fk.ScoreFusion("average").fit(scores[:, :, 1], y, unlabeled=scores[:5, :, 1])
    np.testing.assert_allclose(model.unlabeled_scores_, scores[:5].mean(axis=1))
    assert model.decision_function(scores[:5, :, 1]).shape == (5,)
    assert model.fusion_weights(scores[:5, :, 1]).shape == (5, 3, 2)


SCORES, Y = make_scores(12)
INFINITE = np.where(np.arange(3)[:, None] == 1, np.inf, SCORES)


@pytest.mark.parametrize(
    ("views", "y", "cause"),
    [
        ({"features": {"hog": np.ones((11, 2))}}, Y, "'hog' have 11 rows, against 12"),
        ({"features": {"hog": np.full((12, 2), np.inf)}}, Y, "'hog' hold an infinite"),
        ({"scores": INFINITE, "view_names": "abc"}, Y, "'b' hold an infinite"),
        ({"distances": {"hog": np.ones((12, 5))}}, Y, "'hog' must be square"),
        ({"distances": {"hog": np.tri(12)}}, Y, "'hog' is not symmetric"),
        ({"features": {"hog": -np.eye(12)}, "metrics": {"hog": "chi2"}}, Y, "'hog'.*negative"),
        ({"kernels": {"hog": 1 - np.eye(12)}}, Y, "'hog' has a zero diagonal"),
        ({}, np.zeros(12), "only one class"),
        ({}, Y[:5], "X has 12 rows"),
        ({}, np.array(["a", "b"] * 6), "classes="),
        ({"scores": None, "features": {"hog": np.eye(12)}}, Y, "use FusionClassifier"),
    ],
)
def test_bad_input_names_its_cause(views, y, cause):
    with pytest.raises(ValueError, match=cause):
        fk.ScoreFusion("sslf").fit(fk.Views(**{"scores": SCORES} | views), y)


def test_new_rows_must_come_from_the_fitted_matrix():
    X, y = make_views(60)
    D = cdist(X.features["a"], X.features["a"])
    model = fk.ScoreFusion("sslf").fit(
        fk.Views(X.scores[:30], distances={"a": D[:30, :30]}), y[:30]
    )
    assert model.score(fk.Views(X.scores, distances={"a": D})[30:], y[30:]) > 0.7
    with pytest.raises(ValueError, match="does not hold the training rows"):
        model.predict(fk.Views(X.scores[30:], distances={"a": D[30:, 30:]}))
