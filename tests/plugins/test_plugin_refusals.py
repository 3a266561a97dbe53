"""Settings and data that the built-in components refuse."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.multiclass import OutputCodeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

import fusionkit as fk
from fusionkit_plugins.upgrades.clipping import Tamer
from fusionkit_plugins.upgrades.learners import Regions
from helpers import make_views, refusals, strategy

X, Y = make_views(60)
S, F, MANY = X.scores, X.features["a"], np.eye(3, dtype=int)[Y]
D, ONES, FOUR = cdist(F, F), np.ones((3, 3)), np.arange(60) % 4
GAPPED = np.where(np.eye(60)[::-1], np.nan, D)
MIXED = pd.DataFrame({"size": F[:, 0], "kind": np.array(list("xyz"))[Y]})


def learned(learner, rows=F, y=Y, weight=None):
    return fk.FusionClassifier("average", learner).fit(rows, y, weight)


def fused(name, rows=S, y=Y, **params):
    return fk.ScoreFusion(strategy(name, **params)).fit(rows, y)


def given(weights):
    return fused("weighted", weighter=fk.create("weighter", "given", view_weights=weights))


def with_other_names():
    def named(start):
        names = range(start, start + 60)
        return fk.Views(distances={"a": pd.DataFrame(D, names, names)})

    return learned("neighbors", named(1)).predict(named(100))


def with_text_in_context():
    model = fused("weighted", fk.Views(S, {"context": MIXED}), weighter="gate")
    return model.predict(fk.Views(S, {"context": MIXED.assign(size="big")}))


class DropsAClass(LogisticRegression):
    def predict_proba(self, X):
        return super().predict_proba(X)[:, 1:]


class StallsOnAllRows(fk.Solver):
    def solve(self, problem):
        return fk.Solution(problem.prior, len(problem.labeled) < len(Y), 1)


class Unwrapped(type(fk.create("graph", "knn-gaussian"))):
    def connect_new(self, points):
        return np.ones((len(points), 60))


@refusals(
    [
        (
            lambda: fk.FusionRegressor(learner=LinearRegression().fit(F, MANY)).fit(F, Y),
            "predicts 3 output",
        ),
        (lambda: learned(LogisticRegression().fit(F, Y), y=MANY), "fitted on 1 column"),
        (
            lambda: learned(OutputCodeClassifier(RidgeClassifier())),
            TypeError,
            "neither predict_proba",
        ),
        (
            lambda: learned(SVC(decision_function_shape="ovo").fit(F, FOUR), y=FOUR),
            "a margin for each pair",
        ),
        (lambda: learned(DropsAClass().fit(F, Y)), "2 scores for 3 classes"),
        (
            lambda: fused("sslf", solver=StallsOnAllRows()),
            "had not converged",
        ),
        (lambda: learned(SVC(class_weight={7: 2})), "names .7."),
        (
            lambda: learned(KNeighborsClassifier(), weight=1 + Y),
            TypeError,
            "takes no sample_weight",
        ),
        (
            lambda: learned(LogisticRegression(), fk.Views(distances={"a": D})),
            TypeError,
            "precomputed",
        ),
        (lambda: fused("auto", X, feature_learner="scikit-learn"), "takes one view"),
        (
            lambda: learned("kernel-ridge", fk.Views(kernels={"a": D + 1e-30 * np.eye(60)})),
            "positive definite",
        ),
        (lambda: learned("neighbors", fk.Views(distances={"a": GAPPED})), "scattered NaN"),
        (with_other_names, "matrix of view 'a'"),
        (
            lambda: learned("neighbors", MIXED).predict(MIXED.assign(size="big")),
            "held numbers now holds text",
        ),
        (with_text_in_context, "context held numbers"),
        (lambda: fused("sslf", graph=Unwrapped()).predict(S), TypeError, "connect_new must return"),
        (
            lambda: fused(
                "sslf",
                solver=fk.create("solver", "admm", max_iter=1),
                anchor=3.0,
                loss_weight=100.0,
            ),
            "had not converged",
        ),
        (lambda: fused("likelihood-ratio", S, np.arange(180).reshape(60, 3) == 0), "two positives"),
        (lambda: given([1, 2]), "a weight for each"),
        (lambda: given([1, -2, 3]), "not negative"),
        (
            lambda: fk.ScoreFusion(metric=fk.create("metric", "quadratic-kappa", order=[0, 1])).fit(
                S, Y
            ),
            "lacks the classes .2.",
        ),
        # Parts of older models, as a damaged file would give them.
        (Tamer(ONES, ONES, ONES).validate, "one deviation"),
        (lambda: Tamer(ONES, ONES[:, :1], ONES[:, :1])(S[:, :1]), "A row has shape"),
        (Regions(F, 7, ONES, ONES, ONES, ONES).validate, "must cover the fitted rows"),
    ]
)
def test_bad_input_is_refused_with_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
