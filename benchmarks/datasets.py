"""The benchmarks' inputs: a folder of multi-view data sets, Fashion-MNIST, and generated rows.

``suite/NAME.npz`` holds the names ``views``, each ``view_<name>``, and ``y``. ``rows`` has three
orders of the samples, and ``sizes`` cuts each into train (50%), labelled (25%) and test rows.
``scores`` covers the last two parts, from SVMs fitted on the first.
"""

from __future__ import annotations

import gzip
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

import fusionkit as fk

TASKS = ("scores", "scores and features", "end to end")
FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist.

Split = tuple[fk.Views, np.ndarray, fk.Views, np.ndarray]
"""Training rows and labels, then test rows and labels."""


def suite_names(data: Path) -> list[str]:
    return sorted(path.stem for path in (data / "suite").glob("*.npz"))


def suite_views(data: Path, name: str) -> tuple[dict[str, np.ndarray], np.ndarray]:
    with np.load(data / "suite" / f"{name}.npz") as file:
        return {str(view): file[f"view_{view}"] for view in file["views"]}, file["y"]


def suite_splits(data: Path, name: str, task: str) -> Iterator[Split]:
    """The scores cover the labelled and test rows; end to end, the SVMs' own rows train too."""
    views, y = suite_views(data, name)
    with np.load(data / "suite" / f"{name}.npz") as file:
        (n_train, _, n_test), splits = file["sizes"], list(zip(file["rows"], file["scores"]))
    for rows, scores in splits:
        rows = rows if task == "end to end" else rows[n_train:]
        features = None if task == "scores" else {view: M[rows] for view, M in views.items()}
        X = fk.Views(None if task == "end to end" else scores, features)
        yield X[:-n_test], y[rows[:-n_test]], X[-n_test:], y[rows[-n_test:]]


def fashion_images() -> tuple[np.ndarray, np.ndarray]:
    """All 70,000 images, the official test set last, in [0, 1]."""

    def read(kind: str, header: int) -> np.ndarray:
        paths = (FASHION / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k"))
        parts = [
            np.frombuffer(gzip.decompress(p.read_bytes()), np.uint8, offset=header) for p in paths
        ]
        return np.concatenate(parts)

    images = read("images-idx3", 16).reshape(-1, 28, 28) / np.float32(255)
    return images, read("labels-idx1", 8).astype(int)


def fashion_views() -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Three views, 248 columns in all: principal components, edge histograms and profiles."""
    images, y = fashion_images()
    down, across = np.gradient(images, axis=(1, 2))
    strength, direction = np.hypot(down, across), np.rint(np.arctan2(down, across) * 4 / np.pi) % 8
    cells = [
        (strength * (direction == d)).reshape(-1, 4, 7, 4, 7).sum(axis=(2, 4)) for d in range(8)
    ]
    edges = np.stack(cells, axis=1).reshape(len(y), -1)
    return {
        "pixels": PCA(64, random_state=0).fit_transform(images.reshape(len(y), -1)),
        "edges": edges / edges.sum(axis=1, keepdims=True),
        "profiles": np.hstack([images.mean(axis=1), images.mean(axis=2)]),
    }, y


def fashion_scores(views: dict[str, np.ndarray], y: np.ndarray) -> fk.Views:
    """The last 60,000 rows, scored by logistic regressions trained on the first 10,000."""
    scores = []
    for matrix in views.values():
        standard = (matrix - matrix.mean(axis=0)) / matrix.std(axis=0)
        model = LogisticRegression(max_iter=2000, tol=1e-3).fit(standard[:10_000], y[:10_000])
        scores.append(model.predict_proba(standard[10_000:]))
    return fk.Views(np.stack(scores, axis=1), {name: M[10_000:] for name, M in views.items()})


def generated(
    n_rows: int, n_views: int = 6, n_classes: int = 10, n_features: int = 0
) -> tuple[fk.Views, np.ndarray]:
    """Views of unequal quality, with errors that are partly shared.

    Each view sees a noisy linear image of one ten-dimensional latent point, in float32.
    """
    random = np.random.default_rng(0)
    centres, y = random.normal(size=(n_classes, 10)), random.integers(n_classes, size=n_rows)
    latent = (centres[y] + random.normal(size=(n_rows, 10))).astype(np.float32)
    scores, features = np.empty((n_rows, n_views, n_classes), np.float32), {}
    for view, noise in enumerate(np.linspace(1, 2.5, n_views).tolist()):
        seen = latent + noise * random.standard_normal(latent.shape, np.float32)
        logits = seen @ centres.T.astype(np.float32) - np.square(centres).sum(axis=1) / 2
        scores[:, view] = fk.softmax(logits / (1 + noise**2))
        if n_features:
            mixed = latent @ random.standard_normal((10, n_features), np.float32)
            features[f"view {view}"] = mixed + 0.3 * random.standard_normal(mixed.shape, np.float32)
    return fk.Views(scores, features or None), y
