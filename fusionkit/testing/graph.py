"""Checks of a graph."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from fusionkit.data.views import Views
from fusionkit.testing.fixtures import (
    N_ROWS,
    N_TRAIN,
    ROUNDING,
    expect,
    expect_close,
    fixtures_for,
    samples,
    skip_unless,
)


def _fit(graph: Any, X: Views) -> Any:
    """With ``task_`` set, as an estimator sets it before a fit without labels."""
    skip_unless(served := fixtures_for(graph), "it serves no task that is checked")
    graph.task_ = served[0].task
    return graph.fit(X)


def _check_affinity(graph: Any, X: Views) -> None:
    affinity = _fit(graph, X).affinity_.toarray()
    expect(affinity.shape == (len(X), len(X)), f"{len(X)} rows gave shape {affinity.shape}")
    expect(
        np.isfinite(affinity).all() and affinity.min() >= 0, "a weight is negative or not finite"
    )
    expect_close(affinity, affinity.T, "not symmetric", ROUNDING)
    expect(not affinity.diagonal().any(), "a row is joined to itself")


def affinity_is_symmetric(graph: Any) -> None:
    _check_affinity(graph, samples()[0])


def copes_with_awkward_rows(graph: Any) -> None:
    for rows in (np.zeros((9, 2)), np.eye(2), np.repeat([[0.0, 1], [500, 0]], 10, axis=0)):
        _check_affinity(graph, Views(features={"awkward": rows}))


def joins_similar_rows(graph: Any) -> None:
    X, y = samples()
    affinity, alike = _fit(graph, X).affinity_.toarray(), y[:, None] == y
    expect(affinity[alike].mean() > affinity[~alike].mean(), "far rows are joined more than near")


def ignores_row_order(graph: Any) -> None:
    X, order = samples()[0], np.random.default_rng(0).permutation(N_ROWS)
    wanted = _fit(graph, X).affinity_.toarray()[np.ix_(order, order)]
    found = _fit(graph, X[order]).affinity_.toarray()
    expect_close(found, wanted, "shuffled rows give another graph")


def attaches_every_new_row(graph: Any) -> None:
    new = (X := samples()[0])[N_TRAIN:]
    new.features["a"] = new.features["a"] * np.geomspace(1, 1e6, len(new))[:, None]
    affinity = _fit(graph, X[:N_TRAIN]).attach(new).toarray()
    expect(affinity.shape == (len(new), N_TRAIN), f"attach gave shape {affinity.shape}")
    expect(affinity.min() >= 0 and (affinity.sum(axis=1) > 0).all(), "a new row has no neighbour")


def attaches_by_its_own_rule(graph: Any) -> None:
    """A new row's edges weigh as ``connect`` would weigh them. It may leave some out."""
    X = samples()[0]
    attached = _fit(graph, X[:N_TRAIN]).attach(X[N_TRAIN:]).toarray()
    points = graph.points_.locate(X)
    for row, found in enumerate(attached, N_TRAIN):
        affinity = sparse.csr_array(graph.connect(points[np.r_[:N_TRAIN, row]]))
        if (wanted := affinity.toarray()[-1, :-1]).any():
            wanted = wanted * (found > 0)
            expect(wanted.any(), "a new row is joined to other rows than connect would join it to")
            expect_close(
                found / found.sum(),
                wanted / wanted.sum(),
                "a new row's edges weigh otherwise than in connect",
            )


def attaches_a_row_to_its_equal(graph: Any) -> None:
    X = samples()[0]
    expect(_fit(graph, X).attach(X).diagonal().all(), "a fitted row is not attached to itself")


CHECKS = [
    affinity_is_symmetric,
    copes_with_awkward_rows,
    joins_similar_rows,
    ignores_row_order,
    attaches_every_new_row,
    attaches_by_its_own_rule,
    attaches_a_row_to_its_equal,
]
