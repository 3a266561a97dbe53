import numpy as np
from scipy import stats

import fusionkit as fk


def test_one_sound_view_prevails_over_a_consensus_that_keeps_missing():
    random, levels = np.random.default_rng(0), [0.1, 0.5, 0.9]
    mean = random.normal(100, 10, 600)
    points = mean[:, None] + random.normal([0, 5, 6], [0.1, 1, 1], (600, 3))
    X = points[:, :, None] + stats.norm.ppf(levels)
    y, time = mean + random.normal(size=600), np.arange(600) // 10
    medians = fk.QuantileFusion(levels=levels).fit(X, y, time=time).predict(X)[:, 1]
    assert abs(np.mean(medians - mean)) < 1
