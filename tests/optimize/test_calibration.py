"""The calibration line against a general-purpose minimiser."""

import numpy as np
import pytest
from scipy import optimize, special

import fusionkit as fk


def labelled(per_class, seed):
    random = np.random.default_rng(seed)
    z = random.normal(size=(150, 3))
    noisy = 1.5 * z + random.gumbel(size=z.shape)
    target = (noisy > 1).astype(int) if per_class else noisy.argmax(axis=1)
    task = fk.create("task", "multilabel" if per_class else "classification")
    return z, task.read(fk.Views(z[:, None]), target, sample_weight=1 + random.random(len(z)))


def mean_log_loss(logits, y, per_class):
    if per_class:
        losses = np.logaddexp(0, logits) - y.truth * logits
    else:
        losses = -special.log_softmax(logits, axis=1) * y.truth
    return np.average(losses.sum(axis=1), weights=y.weight)


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("base", [None, np.array([0.5, -1.0, 0.0])])
@pytest.mark.parametrize("slopes", [(-np.inf, np.inf), (0.1, 1.1)])
@pytest.mark.parametrize("seed", range(2))
def test_the_line_has_the_least_log_loss(per_class, base, slopes, seed):
    z, y = labelled(per_class, seed)

    def loss(line):
        return mean_log_loss(line[0] * z + (line[1] if base is None else base), y, per_class)

    best = optimize.minimize(loss, [1.0, 0.0], bounds=[slopes, (None, None)], tol=1e-13)
    line = fk.fit_line(z, y, per_class, slopes=slopes, base=base, smoothing=0.0)
    assert line.slope == pytest.approx(best.x[0], abs=1e-4)
    assert loss(line) == pytest.approx(best.fun, abs=1e-9)
    assert line.loss == pytest.approx(best.fun, abs=1e-6)


def test_a_link_keeps_its_own_floor():
    link = fk.Link(1.0, per_class=True, logarithmic=True, log_floor=0.5)
    # asinh(3/4) = log 2, which is odds of 2 to 1.
    np.testing.assert_allclose(link(np.array([[0.375]])), [[2 / 3]])
