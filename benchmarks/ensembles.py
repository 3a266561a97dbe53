"""Accuracy on other people's ensembles, and on views that fail in a part of the data.

``classes/``, ``values/`` and ``local/`` have one ``.npz`` a set, with ``scores``, ``y`` and the
(splits, rows) ``roles``. Some add ``groups``, ``time``, each ``view_<name>``, or ``spoiled``.
``reference-real.csv`` has the peers' ``kind``, ``dataset``, ``labels``, ``method``, ``measure``
and ``value``.
"""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from scipy import stats
from sklearn import metrics

import fusionkit as fk
from benchmarks import tables
from benchmarks.accuracy import mean_ap
from benchmarks.datasets import suite_names, suite_splits

LABELS = {"all": (1, 2), "few": (1,)}
"""The roles of the rows that each task fits on. Rows with role 3 are the test."""
_FLOOR = 1e-6
"""The reference figures floor probabilities here."""


@attrs.frozen
class Case:
    """One split of one set."""

    X: fk.Views
    y: np.ndarray
    test: fk.Views
    truth: np.ndarray
    file: dict[str, np.ndarray]
    is_train: np.ndarray
    is_test: np.ndarray


def cases(path: Path, labels: str = "all") -> Iterator[Case]:
    with np.load(path) as archive:
        file = dict(archive)
    features = {name[5:]: M for name, M in file.items() if name.startswith("view_")}
    X, y = fk.Views(file["scores"], features or None), file["y"]
    for roles in file["roles"]:
        train, test = np.isin(roles, LABELS[labels]), roles == 3
        yield Case(X[train], y[train], X[test], y[test], file, train, test)


def paths(data: Path, folder: str, pattern: str = "*") -> list[Path]:
    return sorted((data / folder).glob(f"{pattern}.npz"))


def reference(data: Path, kind: str, labels: str, measure: str) -> dict[str, dict[str, float]]:
    """For each peer, its figure on each set."""
    found: dict[str, dict[str, float]] = {}
    with (data / "reference-real.csv").open() as file:
        for line in csv.DictReader(file):
            is_peer = not line["method"].startswith(("proto-", "released", "oracle"))
            if is_peer and (line["kind"], line["labels"], line["measure"]) == (
                kind,
                labels,
                measure,
            ):
                found.setdefault(line["method"], {})[line["dataset"]] = float(line["value"])
    return found


def shares_of_average(data: Path, kind: str, measure: str, error: Callable[[Case], float]) -> None:
    """Each set's error as a share of the plain average's, beside the best peer's."""
    for labels in LABELS:
        peers, sets = reference(data, kind, labels, measure), paths(data, kind)
        average = np.array([peers["average"][path.stem] for path in sets])
        theirs = {m: np.array([one[p.stem] for p in sets]) / average for m, one in peers.items()}
        best = min(theirs, key=lambda method: stats.gmean(theirs[method]))
        ours = [np.mean([error(case) for case in cases(path, labels)]) for path in sets] / average
        tables.header(f"{measure}, {labels} labels", "auto", best)
        for path, *figures in zip(sets, ours, theirs[best]):
            tables.row(path.stem, *(f"{figure:.3f}" for figure in figures))
        tables.row("**geometric mean**", *(f"{stats.gmean(s):.4f}" for s in (ours, theirs[best])))


def log_loss(case: Case, **options: Any) -> float:
    proba = fk.ScoreFusion(**options).fit(case.X, case.y).predict_proba(case.test)
    return float(-np.log(proba[np.arange(len(proba)), case.truth].clip(_FLOOR)).mean())


def classes(data: Path) -> None:
    shares_of_average(data, "classes", "log_loss", log_loss)


def values(data: Path) -> None:
    """RMSE, and on the sets without time, 90% intervals against those of one fixed width."""

    def rmse(case: Case) -> float:
        predicted = fk.RegressionFusion().fit(case.X, case.y).predict(case.test)
        return metrics.root_mean_squared_error(case.truth, predicted)

    def intervals(case: Case) -> list[float]:
        groups = case.file["groups"][case.is_train] if "groups" in case.file else None
        model = fk.RegressionFusion(coverage=0.9).fit(case.X, case.y, groups=groups)
        low, high = model.predict_interval(case.test).T
        covered = np.mean((low <= case.truth) & (case.truth <= high))
        # The fixed width that covers just as many of the test rows.
        fixed = 2 * np.quantile(np.abs(case.truth - model.predict(case.test)), covered)
        return [100 * covered, np.mean(high - low) / fixed]

    shares_of_average(data, "values", "rmse", rmse)
    tables.header("90% intervals", "coverage", "width, as a share of one fixed width")
    rows = []
    for path in paths(data, "values"):
        if "time" not in (splits := list(cases(path)))[0].file:
            rows.append(np.mean([intervals(case) for case in splits], axis=0))
            tables.row(path.stem, rows[-1][0], f"{rows[-1][1]:.3f}")
    tables.row("**mean**", *(f"{figure:.3f}" for figure in np.mean(rows, axis=0)))


def local(data: Path) -> None:
    """mAP, and the AUC with which a low weight picks out a spoiled view."""

    def measure(case: Case, strategy: str) -> list[float]:
        model = fk.ScoreFusion(strategy).fit(case.X, case.y)
        doubt = -model.fusion_weights(case.test).mean(axis=2)
        auc = metrics.roc_auc_score(case.file["spoiled"][case.is_test].ravel(), doubt.ravel())
        return [mean_ap(case.truth, model.predict_proba(case.test)), 100 * auc]

    peers = reference(data, "local", "all", "map")
    for kind in ("context", "noise"):
        tables.header(kind, "auto", "its AUC", "sslf", "its AUC", "average", "deskit")
        rows = []
        for path in paths(data, "local", f"{kind}_*"):
            ours = [np.mean([measure(c, s) for c in cases(path)], axis=0) for s in ("auto", "sslf")]
            rows.append(np.r_[*ours, peers["average"][path.stem], peers["deskit"][path.stem]])
            tables.row(path.stem, *rows[-1])
        tables.row("**mean**", *(f"{mean:.2f}" for mean in np.mean(rows, axis=0)))


def losses(data: Path) -> None:
    """What training the pool with each loss does, on the suite's scores and on the ensembles."""
    splits = {
        "suite": [s for name in suite_names(data) for s in suite_splits(data, name, "scores")],
        "ensembles": [
            (c.X, c.y, c.test, c.truth) for p in paths(data, "classes") for c in cases(p)
        ],
    }
    tables.header("loss", *(f"{name}: {m}" for name in splits for m in ("mAP", "top precision")))
    for loss in [None, *(n for n in fk.available("loss") if not fk.create("loss", n).is_pointwise)]:
        strategy = fk.create("strategy", "weighted", weighter__loss=loss)
        found = [
            np.mean([_ranking(strategy, *s) for s in some], axis=0) for some in splits.values()
        ]
        tables.row(loss or "log loss", *np.concatenate(found))


def _ranking(strategy: Any, X: fk.Views, y: np.ndarray, test: fk.Views, truth: np.ndarray) -> Any:
    """mAP, and the precision among as many top rows as a class has members."""
    proba = fk.ScoreFusion(strategy).fit(X, y).predict_proba(test)
    tops = [truth[np.argsort(-proba[:, c])[: np.sum(truth == c)]] == c for c in np.unique(truth)]
    return mean_ap(truth, proba), 100 * np.mean([top.mean() for top in tops])


def requests(data: Path) -> None:
    """What ``metric``, ``coverage`` and ``max_views`` give on the ensembles, with all labels."""

    def measure(case: Case) -> list[float]:
        tuned = fk.ScoreFusion(metric="f1-macro").fit(case.X, case.y)
        model = fk.ScoreFusion(coverage=0.9).fit(case.X, case.y)
        sets, proba = model.predict_set(case.test), model.predict_proba(case.test)
        rows = np.arange(len(sets))
        covered = sets[rows, case.truth].mean()
        # The one threshold that covers 90% of the test rows themselves, with the predicted class.
        plain = (proba >= np.quantile(proba[rows, case.truth], 0.1)) | model.decisions(proba)
        f1 = [
            metrics.f1_score(case.truth, m.predict(case.test), average="macro")
            for m in (tuned, model)
        ]
        return [
            100 * f1[0],
            100 * f1[1],
            100 * covered,
            sets.sum() / len(sets),
            plain.sum() / len(sets),
        ]

    tables.header("set", "macro-F1", "likeliest class", "coverage", "set size", "by one threshold")
    rows = []
    for path in paths(data, "classes"):
        rows.append(np.mean([measure(case) for case in cases(path)], axis=0))
        tables.row(path.stem, *(f"{figure:.2f}" for figure in rows[-1]))
    tables.row("**mean**", *(f"{figure:.3f}" for figure in np.mean(rows, axis=0)))
    many = list(cases(data / "classes" / "ffc_eviction.npz"))
    five, every = (np.mean([log_loss(case, max_views=n) for case in many]) for n in (5, None))
    print(f"\nffc_eviction: five views have {five / every:.3f} times the log loss of all 97.")
