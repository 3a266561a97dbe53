"""A pandas frame whose upper column names are the views."""

import numpy as np
import pandas as pd

import fusionkit as fk
from fusionkit.comparing.task_comparison import read_views

FIRST = pd.DataFrame([[0.2, 0.8], [0.7, 0.3]], columns=["cat", "dog"])


def test_scores_are_matched_by_their_lower_names():
    X = fk.Views(pd.concat({"a": FIRST, "b": FIRST[["dog", "cat"]]}, axis=1))
    assert (X.names, X.classes) == (["a", "b"], ["cat", "dog"])
    np.testing.assert_array_equal(X.scores, np.stack([FIRST, FIRST], axis=1))


def test_views_with_unlike_lower_names_are_features():
    frame = pd.concat({"a": FIRST, "b": FIRST.add_prefix("near ")}, axis=1)
    X = read_views(frame, None, None)
    assert X.scores is None
    assert X.feature_views == ["a", "b"]
