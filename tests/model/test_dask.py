"""A cluster of two worker processes on loopback gives the results of one process."""

import os

import dask.array
import distributed
import joblib
import numpy as np
import pytest

import fusionkit as fk
from helpers import make_views

X, Y = make_views(150)
PLUGIN = '''
import os
import fusionkit as fk

@fk.component
class Fragile(fk.Strategy):
    """Kills the worker that first finds the fuse file."""
    fuse_file: str = ""

    def fuse(self, X):
        try:
            os.remove(self.fuse_file)
        except FileNotFoundError:
            return X.scores.max(axis=1)
        os._exit(1)

@fk.hookimpl
def fusionkit_register(registry):
    registry.add("strategy", "fragile", Fragile)
'''


@pytest.fixture
def cluster(tmp_path, monkeypatch, fresh_registry):
    (about := tmp_path / "fragile-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: fragile\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[fusionkit]\nfragile = fragile\n")
    (tmp_path / "fragile.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as local,
        local.get_client(),
    ):
        yield


@pytest.mark.usefixtures("cluster")
def test_same_results_even_when_a_worker_dies(tmp_path):
    fuse_file = tmp_path / "fuse"
    fragile, features = fk.create("strategy", "fragile", fuse_file=str(fuse_file)), X.only(X.names)

    def results():
        compared = fk.compare(features, Y, [fragile, "sslf"], cv=2, leave_out=False)
        fitted = fk.FusionClassifier().fit(features, Y)
        return np.r_[
            compared.scores["fragile"], compared.scores["sslf"], fitted.predict_proba(features)
        ]

    wanted, model = results(), fk.ScoreFusion(fragile).fit(X.scores, Y)
    fuse_file.touch()
    with joblib.parallel_config(backend="dask", n_jobs=2):
        np.testing.assert_allclose(results(), wanted, atol=1e-6)
    assert not fuse_file.exists()

    wanted, blocks = model.predict_proba(X.scores), dask.array.from_array(X.scores, (40, 2, 3))
    fuse_file.touch()
    np.testing.assert_allclose(model.predict_proba(blocks).compute(), wanted)
    assert not fuse_file.exists()
    np.testing.assert_array_equal(model.predict(blocks).compute(), wanted.argmax(axis=1))
