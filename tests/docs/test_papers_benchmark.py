"""The papers' benchmark on small files with the layout of the official Flower-17 ones."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy import io
from scipy.spatial.distance import cdist


def test_official_layout(tmp_path):
    random, rows = np.random.default_rng(0), np.arange(17 * 4).reshape(17, 4)
    for file, names in (("17gcfeat06", ["D_colourgc"]), ("17itfeat08", ["D_hsv"])):
        points = np.repeat(np.eye(17), 4, axis=0) + random.normal(0, 0.1, (68, 17))
        io.savemat(
            tmp_path / f"distancematrices{file}.mat", dict.fromkeys(names, cdist(points, points))
        )
    parts = {"trn": rows[:, :2], "val": rows[:, 2], "tst": rows[:, 3]}
    splits = {
        f"{part}{n}": np.uint16(r.reshape(1, -1) + 1)
        for part, r in parts.items()
        for n in (1, 2, 3)
    }
    io.savemat(tmp_path / "datasplits.mat", splits)
    script = (
        "import pathlib, sys; from benchmarks import papers; "
        "papers.COSTS, papers.N_SPLITS = [10.0], 2; papers.run(pathlib.Path(sys.argv[1]))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parents[2], text=True
    )
    figures = {
        line.split(" | ")[0][2:]: line.split(" | ")[1]
        for line in printed.splitlines()
        if " | " in line
    }
    for method in ("kernel averaging", "ALF", "LRLF", "FWLF", "SSLF", "average", "dominant set"):
        assert float(figures[method].split()[0]) > 90, method
