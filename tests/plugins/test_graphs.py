import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import fusionkit as fk

ROWS = np.random.default_rng(0).normal(size=(520, 3))


class Ring(type(fk.create("graph", "knn-gaussian"))):
    """A rule that joins neither equal rows nor far ones, and inherits another rule's shortcut."""

    def connect(self, points):
        distances = points.distances()
        return sparse.csr_array(distances * ((distances > 0.05) & (distances < 0.3)))


GRAPHS = [Ring(), fk.create("graph", "mutual-knn"), fk.create("graph", "local-scaling")]


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("n", [4, 40, 500])
@pytest.mark.parametrize(
    "given",
    [
        {"features": {"a": ROWS}},
        {"features": {"a": sparse.csr_array(ROWS)}},
        {"distances": {"a": cdist(ROWS, ROWS)}},
    ],
)
def test_a_new_row_gets_the_edges_of_connect(graph, n, given):
    X = fk.Views(**given)
    attached = graph.fit(X[:n]).attach(X[-5:]).toarray()
    points = graph.points_.locate(X)
    for row, found in enumerate(attached, len(X) - 5):
        np.testing.assert_allclose(graph.attach(X[[row]]).toarray()[0], found, rtol=1e-6)
        wanted = graph.connect(points[np.r_[:n, row]]).toarray()[-1, :-1]
        if not wanted.any():
            wanted[points[[row]].distances(points[:n]).argmin()] = 1
        np.testing.assert_allclose(found, wanted, rtol=1e-6)


@pytest.mark.parametrize("graph", [*GRAPHS, fk.create("graph", "knn-gaussian")])
def test_a_repeated_row_is_joined_to_an_equal(graph):
    kind = np.repeat(np.arange(12), np.arange(12) + 1)
    X = fk.Views(features={"a": ROWS[kind]})
    attached = graph.fit(X).attach(X).toarray()
    assert (attached * (kind[:, None] == kind)).any(axis=1).all()


class FirstOnly(type(fk.create("graph", "knn-gaussian"))):
    def attach(self, X):
        return sparse.csr_array(np.tile(2.0 * (np.arange(len(self.points_)) == 0), (len(X), 1)))


@pytest.mark.parametrize("graph", [*GRAPHS, FirstOnly()])
def test_an_average_follows_attach(graph):
    X = fk.Views(features={"a": ROWS[:50]})
    affinity = graph.fit(X[:40]).attach(X[40:]).toarray()
    wanted = affinity @ ROWS[:40] / affinity.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(graph.average(X[40:], ROWS[:40]), wanted)
