"""Seeded inputs for the tests."""

import re

import numpy as np
import pytest
from scipy import special

import fusionkit as fk
from fusionkit.tasks.classes.task import Classification

RANKING_LOSSES = [n for n in fk.available("loss") if not fk.create("loss", n).is_pointwise]


def make_scores(n_rows=200, n_views=3, n_classes=3, signal=1.5, seed=0):
    """Probabilities from views with independent errors, and the labels."""
    random = np.random.default_rng(seed)
    y = random.permutation(n_rows) % n_classes
    noise = random.normal(size=(n_rows, n_views, n_classes))
    return special.softmax(signal * np.eye(n_classes)[y][:, None] + noise, axis=2), y


def make_features(y, names="abc", signal=2.0, seed=0):
    random = np.random.default_rng(seed + 1)
    return {name: signal * np.eye(6)[y % 6] + random.normal(5, 1, (len(y), 6)) for name in names}


def make_views(n_rows=200, n_classes=3, seed=0):
    scores, y = make_scores(n_rows, 3, n_classes, seed=seed)
    return fk.Views(scores, make_features(y, seed=seed)), y


def labels_of(X, y, **options):
    return Classification().read(fk.Views.of(X), y, **options)


def strategy(name, **params):
    return fk.create("strategy", name, **params)


def held_out_accuracy(model, X, y):
    """Fit on the even rows, and score the odd ones."""
    return np.mean(model.fit(X[::2], y[::2]).predict(X[1::2]) == y[1::2])


def for_classes(kind):
    return [name for name in fk.available(kind) if "classification" in fk.create(kind, name).tasks]


def refusals(cases):
    """Parametrise a test of ``(call, error, message)``. A case is a ValueError unless it says."""
    rows = [(call, *(error or [ValueError]), message) for call, *error, message in cases]
    ids = [re.sub(r"\W+", "-", message).strip("-") for *_, message in rows]
    return pytest.mark.parametrize(("call", "error", "message"), rows, ids=ids)


def onnx_session(model):
    """On one thread, since idle ones spin while the other tests need the cores."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)
