"""Each compiled loop against plain NumPy or SciPy."""

import numpy as np
import pytest
from scipy import optimize, special
from scipy.spatial.distance import cdist

import fusionkit as fk
from fusionkit_plugins.pooling.cues import ScoreCues
from fusionkit_plugins.pooling.taming import Tamer
from helpers import labels_of, make_scores

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("width", [1, 8, 13, 64, 65])
@pytest.mark.parametrize("n_rows", [2, 256, 601])
@pytest.mark.parametrize("squared", [False, True])
def test_neighbours_are_the_nearest_by_brute_force(width, n_rows, squared):
    rows = 1e4 + np.random.default_rng(width).normal(size=(n_rows + 5, width))
    X = fk.Views(features={"a": rows}, metrics={"a": fk.create("distance", "l2", squared=squared)})
    points, groups = fk.Points.of(X[5:]), np.arange(n_rows) % 7
    true = cdist(rows, rows[5:]) ** (1 + squared) / points.spaces["a"].scale

    found = points.locate(X[:5]).neighbors(6, points)
    np.testing.assert_array_equal(found.indices, np.argsort(true[:5])[:, :6])
    np.testing.assert_allclose(found.distances, np.sort(true[:5])[:, :6], rtol=1e-6)

    found = points.neighbors(6, groups=groups)
    allowed = np.sort(np.where(groups[:, None] == groups, np.inf, true[5:]))
    np.testing.assert_allclose(found.distances, allowed[:, : min(6, n_rows - 1)], rtol=1e-6)

    found = points[:2].neighbors(1, points, skip_duplicates=True)
    np.testing.assert_array_equal(found.indices[:, 0], np.argsort(true[5:7])[:, 1])


def test_edges_average_as_their_matrix_does():
    distances = np.array([[1.0, 2.0], [1.0, np.inf], [np.inf, np.inf]])
    edges = fk.Neighbors(np.array([[0, 2], [1, 0], [0, 0]]), distances, 3).edges([[1.0, 3.0]])
    assert edges.matrix().toarray().tolist() == [[1, 0, 3], [0, 1, 0], [0, 0, 0]]
    assert edges.mean(np.array([[4.0], [5.0], [8.0]])).tolist() == [[7], [5], [0]]


@pytest.mark.parametrize("n_views", [*range(3, 19), 33, 97])
def test_views_are_clipped_around_their_median(n_views):
    random = np.random.default_rng(n_views)
    values, mean = random.standard_t(1, (70, n_views, 3)), random.normal(size=(n_views, 3))
    deviation, reach = random.uniform(0.5, 2, (2, n_views, 1))
    standard = (values - mean) / deviation
    middle = np.median(standard, axis=1, keepdims=True)
    spread = np.median(np.abs(standard - middle), axis=1, keepdims=True)
    limit = np.maximum(np.maximum(reach, 1.2 * spread), 0.9 * np.abs(middle))
    wanted = np.clip(standard, middle - limit, middle + limit) * deviation + mean - 0.1
    found = Tamer(mean, deviation, reach, row_reach=1.2, bias=0.1, size_reach=0.9)(values)
    np.testing.assert_allclose(found, wanted, atol=1e-12)


@pytest.mark.parametrize("form", [np.asarray, np.float32, np.asfortranarray, np.int64, list])
@pytest.mark.parametrize("shape", [(4,), (5, 3), (2, 3, 4)])
def test_softmax(form, shape):
    logits = form(400 * RANDOM.normal(size=shape) + 1e4)
    np.testing.assert_allclose(fk.softmax(logits), special.softmax(logits, axis=-1), atol=1e-6)


def test_softmax_keeps_gaps_and_takes_no_rows():
    found = fk.softmax(np.array([[np.nan, 0], [0, -np.inf]]))
    np.testing.assert_array_equal(found, [[np.nan, np.nan], [1, 0]])
    assert fk.softmax(np.empty((0, 3))).shape == (0, 3)


def test_score_cues_are_lengths_and_cosines():
    evidence = 1e4 * RANDOM.normal(size=(9, 3, 4))
    cues = ScoreCues(np.zeros((3, 4)), 1.0).cues(None, evidence)
    lengths = np.linalg.norm(evidence, axis=2)
    own = evidence / lengths[:, :, None]
    others = own.sum(axis=1, keepdims=True) - own
    cosines = np.sum(own * others, axis=2) / np.sqrt(np.square(others).sum(axis=2) + 0.1)
    np.testing.assert_allclose(cues, np.stack([np.log(lengths), cosines], axis=2), atol=1e-7)


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("signal", [-2.0, 0.0, 1.0, 50.0])
@pytest.mark.parametrize("increasing", [False, True])
def test_a_link_has_the_least_log_loss(per_class, signal, increasing):
    scores, codes = make_scores(200)
    y = labels_of(fk.Views(scores), codes, sample_weight=1.0 + codes)
    y = y.one_vs_rest() if per_class else y
    raw = signal * y.truth + np.random.default_rng(1).standard_t(2, y.truth.shape)
    loss = fk.log_loss_of_logits(y, per_class, smoothing=1 / (y.weight.sum() + 1))
    link = (fk.Link.fit_increasing if increasing else fk.Link.fit)(raw, y)
    bounds = [(max(0, min(link.slope, 1e-3)) if increasing else None, None), (None, None)]
    best = optimize.minimize(lambda w: loss(w[0] * raw.T + w[1])[0], [0.1, 0], bounds=bounds)
    assert loss(link.slope * raw.T + link.offset)[0] < best.fun + 1e-6
    assert link.slope > 0 or not increasing


def test_the_other_byte_order_gives_the_same_result():
    scores, y = make_scores(100)
    features = RANDOM.normal(size=(100, 3))
    ways = [fk.Views(scores.astype(t), {"context": features.astype(t)}) for t in ("<f8", ">f8")]
    np.testing.assert_allclose(*(fk.ScoreFusion("sslf").fit(X, y).predict_proba(X) for X in ways))
    np.testing.assert_allclose(fk.softmax(features.astype(">f8")), fk.softmax(features))


@pytest.mark.parametrize("width", [2, 20])
def test_the_scan_refuses_rows_of_another_width(width):
    graph = fk.create("graph", "knn-gaussian", distance="l2")
    graph.fit(fk.Views(features={"a": RANDOM.normal(size=(30, 5))}))
    with pytest.raises(ValueError, match=f"{width} columns; fitted were 5"):
        graph.attach(fk.Views(features={"a": np.ones((1, width))}))
