"""Honest class scores pass the checks."""

import numpy as np
import pandas as pd
from scipy.special import expit

import fusionkit as fk


def test_votes_that_match_the_count_of_each_class_are_no_misjoined_labels():
    random = np.random.default_rng(0)
    y = np.arange(300) % 2
    a, b, c = expit(random.normal(2 * y - 1, 1, (3, 300)))
    table = pd.DataFrame({"y": y, "a": a, "b": b, "c": (c > np.median(c)).astype(int)})
    assert len(fk.read_dataset({"scores": table}, target="y").y) == 300
