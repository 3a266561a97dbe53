"""Views, labels and splits that can't be read, or that don't match the fitted ones."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.model_selection import KFold, ShuffleSplit

import fusionkit as fk
from helpers import labels_of, make_features, make_scores, refusals

S, Y = make_scores(60)
P, F, ROWS = S[:, :, 0], make_features(Y)["a"], np.arange(60)
D, TABLE = cdist(F, F), pd.DataFrame(F, columns=list("uvwxyz"))
NAMED = fk.Views(S, view_names=list("abc"))


def average(X, y=Y, **options):
    return fk.ScoreFusion("average", **options).fit(X, y)


def learned(X, **options):
    return fk.FusionClassifier("average", **options).fit(X, Y)


def joined(first, second):
    return fk.Views({"a": pd.Series(0.5, first), "b": pd.Series(0.5, second)}, join="outer")


@refusals(
    [
        (fk.Views, "needs scores, features"),
        (lambda: fk.Views({}), "holds no view"),
        (lambda: fk.Views(S, view_names=list("aab")), "view_names must be 3 different names"),
        (lambda: fk.Views({"a": S[:, 0], "b": S[:9, 1]}), "view 'b' have shape .9, 3."),
        (lambda: fk.Views({"a": [["x", "y"]]}), "view 'a' must be an array of numbers"),
        (lambda: fk.Views({"a": pd.DataFrame(P, columns=list("xxy"))}), "'x' is repeated"),
        (lambda: fk.Views(S, join="inner"), "join must be 'outer'"),
        (lambda: joined([0, 1], [1, 2]), "view 'a'.*Row numbers are no such index"),
        (lambda: joined([1, 2], ["1", "2"]), "index of numbers, and others of text"),
        (lambda: fk.Views(S, F), TypeError, "features must be a dict"),
        (lambda: fk.Views(S, {"a": F}, {"a": D}), "'a' is given twice"),
        (lambda: fk.Views(S, {"a": F}, metrics={"b": "l1"}), "feature view in metrics.*'b'"),
        (lambda: fk.Views(S, {"a": S}), "must be .samples, columns."),
        (lambda: fk.Views(S, {"a": sparse.csr_array(F * np.nan)}), "sparse and hold"),
        (lambda: fk.Views(distances={"a": D + np.inf}), "infinite value .inf. in row 0"),
        (lambda: fk.Views(distances={"a": -D}), "negative values"),
        (lambda: fk.Views(S, {"a": F}).paired_feature_views("This"), "This needs features"),
        (lambda: fk.Views(distances={"a": D}).join(fk.Views(distances={"a": 2 * D})), "one matrix"),
        (lambda: fk.Views.from_votes(P), "must be a data frame"),
        (lambda: fk.Views.from_votes(TABLE), "Name it with item="),
        (lambda: learned(TABLE, views={"a": ["u", "t"]}), "lacks columns of view 'a': 't'"),
        (lambda: learned(TABLE[["u", "u"]], views={"a": ["u"]}), "several columns called 'u'"),
        # New rows against the fitted ones.
        (lambda: average(S).predict(fk.Views(features={"a": F})), "with scores, and X has none"),
        (lambda: average(S).predict(S[:, :, :2]), "shape .3, 2.; fitted were .3, 3."),
        (
            lambda: average(NAMED).predict(dict.fromkeys("abc", (0.5, 0.5))),
            "'a' has scores of shape",
        ),
        (lambda: average(S, max_views=1).predict(S[:, :2]), "Give all 3, or only"),
        (
            lambda: average(fk.Views(P, classes=[0, 1]), Y % 2).predict(
                fk.Views(P, classes=[1, 0])
            ),
            "for class 0, and the fitted ones were for 1",
        ),
        (
            lambda: average(np.array([["x", "y"], ["y", "y"]]), None).predict(S),
            "Votes are .samples, views.",
        ),
        (lambda: learned({"a": F}).predict({"b": F}), "features of view 'a'; X lacks them"),
        (lambda: learned({"a": F}).predict({"a": F[:, :2]}), "2 columns; fitted were 6"),
        (lambda: learned(TABLE).predict({"u": 1.0}), "row lacks columns"),
        (lambda: fk.RegressionFusion().fit(TABLE.assign(z="city"), F[:, 0]), "column is context"),
        # What comes with each row.
        (lambda: average(pd.DataFrame(P), pd.Series(Y % 2)[::5]), "go in unlabeled="),
        (lambda: fk.RegressionFusion().fit(S, F[:, :2]), "2 output.s., and each view predicts 3"),
        (lambda: fk.ScoreFusion().fit(S, Y, groups=[None, *ROWS[1:]]), "groups has missing values"),
        (lambda: fk.ScoreFusion().fit(S, Y, time=F), "time must be one column"),
        (lambda: labels_of(S, Y, levels=[0.5]), "classification takes no levels"),
        (
            lambda: fk.RegressionFusion(coverage=0.5).fit(P, F[:, 0], groups=0 * Y),
            "at least two groups",
        ),
        (lambda: fk.compare(S, Y, cv=KFold(3), time=ROWS), "trains on rows later"),
        (
            lambda: fk.compare(S[ROWS % 50], Y[ROWS % 50], cv=[(ROWS[:50], ROWS[50:])], time=ROWS),
            "is a copy",
        ),
        (lambda: learned(F, cv=ShuffleSplit(2, random_state=0)), "test each row exactly once"),
    ]
)
def test_bad_input_is_refused_with_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
