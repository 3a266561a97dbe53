import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

import fusionkit as fk
from helpers import held_out_accuracy, make_features

Y = np.random.default_rng(0).permutation(240) % 3
FEATURES = make_features(Y)
X = fk.Views(features=FEATURES)


@pytest.mark.parametrize(
    "learner", [*fk.available("learner"), LinearSVC(), LogisticRegression(max_iter=999)]
)
def test_every_learner(learner):
    names = np.array(["x", "y", "z"])
    assert held_out_accuracy(fk.FusionClassifier(learner=learner), X, names[Y]) > 0.9
    labels = np.c_[Y == 0, Y > 0, Y > 5]
    model = fk.FusionClassifier(learner=learner).fit(X[::2], labels[::2])
    assert np.mean(model.predict(X[1::2]) == labels[1::2]) > 0.93


def test_features_distances_and_kernels_together():
    a, b, c = FEATURES.values()
    mixed = fk.Views(None, {"a": sparse.csr_matrix(a)}, {"b": cdist(b, b)}, {"c": c @ c.T})
    assert cross_val_score(fk.FusionClassifier(), mixed, Y, cv=3).min() > 0.9
    learners = {
        "a": "svm",
        "b": KNeighborsClassifier(metric="precomputed"),
        "c": SVC(kernel="precomputed"),
    }
    assert held_out_accuracy(fk.FusionClassifier(learner=learners), mixed, Y) > 0.9


def test_one_wide_table_with_text():
    table = pd.DataFrame(FEATURES["a"], columns=list("uvwxyz"))
    table["note"] = np.array(["red apple", "green pear", "ripe fig"])[Y]
    text = make_pipeline(make_column_transformer((CountVectorizer(), "note")), LogisticRegression())
    views = {"numbers": list("uvwxyz"), "text": ["note"]}
    model = fk.FusionClassifier(learner={"numbers": "kernel-ridge", "text": text}, views=views)
    assert model.fit(table[:120], Y[:120]).score(table[120:], Y[120:]) > 0.97
    np.testing.assert_allclose(model.predict_proba(table.iloc[:, ::-1]), model.predict_proba(table))


def test_the_fuser_sees_the_folds_of_cv():
    learner, cv = LogisticRegression(tol=1e-8, max_iter=999), KFold(4, shuffle=True, random_state=0)
    model = fk.FusionClassifier(learner=learner, cv=cv).fit(X, Y)
    wanted = cross_val_predict(learner, FEATURES["b"], Y, cv=cv, method="predict_proba")
    np.testing.assert_allclose(model.held_out_scores_[:, 1], wanted, atol=1e-4)


@pytest.mark.parametrize("cv", [None, 3, GroupKFold(4)])
def test_one_patient_never_stands_on_both_sides(cv):
    random, patients = np.random.default_rng(0), np.arange(240) // 4
    fingerprint = random.normal(size=(60, 20))[patients] + random.normal(0, 0.01, (240, 20))
    views, y = (
        fk.Views(features={"fingerprint": fingerprint}),
        random.integers(2, size=60)[patients],
    )

    def seen_by_the_fuser(model):
        return np.mean(model.held_out_scores_[:, 0].argmax(axis=1) == y)

    assert seen_by_the_fuser(fk.FusionClassifier().fit(views, y)) > 0.95
    model = fk.FusionClassifier(cv=cv).fit(views, y, groups=patients)
    assert seen_by_the_fuser(model) < 0.7
    assert model.predict_proba(fk.Views(features={"fingerprint": -fingerprint})).std() < 0.25
    with pytest.raises(ValueError, match="one group on both sides"):
        fk.FusionClassifier(cv=KFold(7)).fit(views, y, groups=patients)


def test_a_fitted_learner_is_used_as_it_is_but_cannot_leak():
    rows, one = FEATURES["a"], X.only(["a"])
    elsewhere = KNeighborsClassifier(1).fit(rows[:120], Y[:120])
    for learner in (elsewhere, FrozenEstimator(elsewhere)):
        model = fk.FusionClassifier(learner=learner).fit(one[120:], Y[120:])
        np.testing.assert_array_equal(
            model.held_out_scores_[:, 0], elsewhere.predict_proba(rows[120:])
        )
    with pytest.raises(ValueError, match="fitted on these very rows"):
        fk.FusionClassifier(learner=elsewhere).fit(one[:120], Y[:120])


@pytest.mark.parametrize("learner", ["kernel-ridge", "svm", LogisticRegression(max_iter=999)])
def test_missing_views_and_a_class_of_one_row(learner):
    features, y = {name: M.copy() for name, M in FEATURES.items()}, Y.copy()
    features["a"][::3], y[0] = np.nan, 3
    model = fk.FusionClassifier(learner=learner)
    assert held_out_accuracy(model, fk.Views(features=features), y) > 0.88
    assert len(model.classes_) == 4


def own_scores(learner, y, rows=slice(None), **options):
    one = X.only(["a"])
    model = fk.FusionClassifier("average", learner).fit(one[rows], y[rows], **options)
    return model.view_scores(one)[:, 0]


@pytest.mark.parametrize("known", [Y + 1, np.minimum(Y, 1), np.array(list("abc"))[Y]])
def test_a_fitted_learner_with_other_labels_is_refused(known):
    with pytest.raises(ValueError, match="was fitted on the classes"):
        own_scores(LogisticRegression().fit(FEATURES["a"], known), Y)


def test_margins_for_pairs_are_never_read_as_classes():
    pairs = SVC(decision_function_shape="ovo")
    np.testing.assert_allclose(own_scores(pairs, Y), own_scores(SVC(), Y))
    with pytest.raises(ValueError, match="each pair of classes"):
        own_scores(FrozenEstimator(make_pipeline(pairs).fit(FEATURES["a"], Y)), Y)


def test_labels_are_numbered_but_class_weight_keeps_its_meaning():
    class Strict(LogisticRegression):
        def fit(self, X, y):
            assert set(y) == set(range(len(set(y))))
            return super().fit(X, y)

    y, weights = np.r_[1, Y[1:] + 2], {1: 2, 2: 30}
    wanted = LogisticRegression(class_weight=weights, max_iter=999).fit(FEATURES["a"], y)
    found = own_scores(Strict(class_weight=weights, max_iter=999), y)
    np.testing.assert_allclose(found, wanted.predict_proba(FEATURES["a"]), atol=1e-6)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: inner,
        lambda inner: GridSearchCV(inner, {"logisticregression__C": [0.01]}, cv=2),
        lambda inner: GridSearchCV(inner, {}, cv=2, scoring="neg_log_loss"),
        lambda inner: CalibratedClassifierCV(inner, cv=2),
        OneVsRestClassifier,
    ],
)
def test_weights_reach_a_wrapped_learner(wrap, routing):
    learner = wrap(make_pipeline(StandardScaler(), LogisticRegression(C=0.01)))
    noise = np.random.default_rng(1).permutation(Y)
    with config_context(enable_metadata_routing=routing):
        found = own_scores(learner, noise, sample_weight=1 + 17 * (noise == 0))
    assert found[:, 0].mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("is_fitted", [False, True])
@pytest.mark.parametrize("wrap", [MultiOutputClassifier, ClassifierChain, OneVsRestClassifier])
@pytest.mark.parametrize("inner", [LogisticRegression(), LinearSVC()])
def test_learners_for_many_labels(inner, wrap, is_fitted):
    labels, learner = np.c_[Y == 0, Y == 2].astype(int), wrap(inner)
    if is_fitted:
        learner.fit(FEATURES["a"][:120], labels[:120])
    assert np.mean((own_scores(learner, labels, slice(120, None)) > 0.5) == labels) > 0.8
