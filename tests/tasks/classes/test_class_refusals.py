"""Labels, votes and requests that the tasks of classes refuse."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import get_scorer

import fusionkit as fk
from helpers import make_scores, refusals

S, Y = make_scores(60)
VOTES, MANY, WORDS = S.argmax(axis=2), np.eye(3, dtype=int)[Y], np.array(list("xyz"))


def fit(X, y=None, **options):
    return fk.ScoreFusion("average", **options).fit(X, y)


@refusals(
    [
        (lambda: fit(fk.Views(S, classes=list("abc")), WORDS[Y]), "'z', not among classes="),
        (
            lambda: fit(fk.Views(0 * S + 1 / 3, classes=list("bca")), Y),
            "may count the columns or the sorted names",
        ),
        (
            lambda: fit(fk.Views(S[..., 0], classes=[0, 1, 2]), Y),
            "one number a view, and 3 classes",
        ),
        (lambda: fit(S[..., 0], Y % 2, pos_label=2), "pos_label=2 is not among"),
        (lambda: fit(S, np.array([None, *WORDS[Y[1:]]])), "missing labels or mixed types"),
        (lambda: fit(S, 2 * MANY), "indicator matrix of 0 and 1"),
        (lambda: fit(S, MANY[:, :2]), "y has 2 labels"),
        (lambda: fk.compare(S, Y % 2, task="multilabel"), "indicator matrix"),
        (lambda: fk.compare(fk.Views(S, classes=[0, 1, 2]), 0 * Y), "only one class"),
        (lambda: fit(S, MANY, coverage=0.9), "multilabel lacks"),
        (lambda: fit(S, Y, metric=get_scorer("f1")), "can't measure such labels"),
        (lambda: fit(pd.DataFrame(VOTES, columns=["task", "worker", "label"])), "are no judges"),
        (lambda: fit(fk.Views(WORDS[VOTES], classes=list("zyx")), Y), "not all among classes="),
        (lambda: fk.ScoreFusion().fit(WORDS[VOTES], unlabeled=S[..., 0]), "votes are fractions"),
        (lambda: fit(S, MANY).judge_table(S), "one class in each row"),
        (lambda: fit(S).judge_table(S[:0]), "at least one row"),
        (
            lambda: fit(VOTES, Y).judge_table(pd.DataFrame(VOTES), pd.Series(Y[:9])),
            "index must name items",
        ),
    ]
)
def test_bad_input_is_refused_with_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
