"""The default normalizer and the fixed rules use only the array API, so ndonnx can run them."""

import ndonnx as ndx
import numpy as np
import pytest

import fusionkit as fk

N_ROWS, N_CLASSES = 200, 3


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    y = random.integers(N_CLASSES, size=N_ROWS)
    logits = random.normal(size=(N_ROWS, 3, N_CLASSES)) + 2 * np.eye(N_CLASSES)[y][:, None]
    logits[:20, 0] = np.nan
    return logits, y


def test_the_default_normalizer_gives_the_same_numbers(data):
    logits, y = data
    kinds = [logits[:, 0], fk.softmax(logits[:, 1]), 1e-9 * np.exp(logits[:, 2])]
    scores = np.stack(kinds, axis=1)
    fitted = fk.create("normalizer", "auto").fit(scores, y)
    assert [*map(fitted.describe, range(3))] == ["raw scores", "probabilities", "likelihoods"]
    found = fitted.transform(ndx.asarray(scores)).unwrap_numpy()
    np.testing.assert_allclose(found, fitted.transform(scores), rtol=1e-6)


@pytest.mark.parametrize(
    "name", ["average", "median", "min", "max", "vote", "product", "dempster-shafer"]
)
def test_a_rule_gives_the_same_numbers(data, name):
    logits, y = data
    rule = fk.create("strategy", name)
    scores = fk.softmax(logits if rule.handles_missing else np.nan_to_num(logits))
    X = fk.Views(scores)
    found = rule.fit(X, y).fuse(X.replace(scores=ndx.asarray(scores))).unwrap_numpy()
    np.testing.assert_allclose(found, rule.fuse(X), rtol=1e-6)
