"""The exact search for neighbours, and its edges, against SciPy."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import fusionkit as fk
from helpers import make_scores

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


def test_the_other_byte_order_gives_the_same_result():
    scores, y = make_scores(100)
    features = RANDOM.normal(size=(100, 3))
    ways = [fk.Views(scores.astype(t), {"context": features.astype(t)}) for t in ("<f8", ">f8")]
    np.testing.assert_allclose(*(fk.ScoreFusion("sslf").fit(X, y).predict_proba(X) for X in ways))
    np.testing.assert_allclose(fk.softmax(features.astype(">f8")), fk.softmax(features))


@pytest.mark.parametrize("width", [2, 20])
def test_a_graph_refuses_rows_of_another_width(width):
    graph = fk.create("graph", "knn-gaussian", distance="l2")
    graph.fit(fk.Views(features={"a": RANDOM.normal(size=(30, 5))}))
    with pytest.raises(ValueError, match=f"{width} columns; fitted were 5"):
        graph.attach(fk.Views(features={"a": np.ones((1, width))}))


@pytest.mark.parametrize("spread", [1.0, 1e-4, 1e-7])
def test_single_precision_loses_no_neighbour_in_tight_clusters(spread):
    random = np.random.default_rng(0)
    rows = random.normal(size=(5, 4)).repeat(120, axis=0) + spread * random.normal(size=(600, 4))
    found = fk.Points.of(fk.Views(features={"a": rows}), "l2").neighbors(6)
    np.testing.assert_array_equal(found.indices, cdist(rows, rows).argsort(axis=1)[:, 1:7])
