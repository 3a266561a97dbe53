import subprocess
import sys

import numpy as np

import fusionkit as fk
from fusionkit.testing import parametrize_with_checks


@parametrize_with_checks("loss", "hinge")
def test_the_loss_conforms(component, check):
    check(component)


@parametrize_with_checks("strategy", "trimmed-mean")
def test_the_strategy_conforms(component, check):
    check(component)


def test_from_the_library():
    scores = [[0.0, 0.6, 0.8, 0.9]]
    model = fk.ScoreFusion("trimmed-mean").fit(scores)
    np.testing.assert_allclose(model.predict_proba(scores), [[0.3, 0.7]])


def test_from_the_command_line(tmp_path):
    y = np.arange(400) % 2
    scores = y[:, None] + np.random.default_rng(0).normal(0, 0.7, (400, 4))
    np.savez(path := tmp_path / "scores.npz", scores=scores, y=y)
    options = ["--target", "y", "-s", "trimmed-mean", "sslf", "--set", "loss=hinge"]
    command = [sys.executable, "-m", "fusionkit", "compare", path, *options]
    assert "significantly better" in subprocess.check_output(command, text=True)
