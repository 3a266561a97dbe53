"""Score held-out predictions, and test the difference between two methods."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
from scipy import stats

from fusionkit.data.labels import Labels
from fusionkit.data.ranking import Ranking, leaving_out, ratio
from fusionkit.errors import unknown
from fusionkit.runtime.threads import map_blocks

_MANY_ROWS = 100_000
"""From here the jackknife has fewer blocks, which saves time where power is plentiful."""
_N_BLOCKS, _FEWER_BLOCKS = 30, 12
"""With 30 blocks, the t-test has nearly the power of a normal test."""
_LEAST_PROBABILITY = 1e-15
"""Keeps the log loss of a confident mistake finite."""
_ROUNDING = 1e-9
"""Added to the standard error, so that rounding alone is never significant."""
_OF_RANKINGS: dict[str, Callable[[Ranking], np.ndarray]] = {
    "AP": Ranking.average_precision,
    "mAP": Ranking.average_precision,
    "ROC AUC": Ranking.roc_auc,
    "top precision": Ranking.top_precision,
    "EER": Ranking.equal_error_rate,
}
METRICS = ("AP", "mAP", "accuracy", "ROC AUC", "log loss", "top precision", "EER")
LOWER_IS_BETTER = ("log loss", "EER")
_FOR_TWO_CLASSES = ("AP", "EER")
"""These are measured on the positive class, and the others averaged over the classes."""
_NO_AND_YES = ([0, 1], [-1, 1], ["0", "1"], ["-1", "1"])
"""Labels that say by themselves which is positive. False and True equal 0 and 1."""


@attrs.frozen(eq=False)
class Predictions:
    """One method's results for the test rows of all splits, one split after another."""

    scores: np.ndarray
    probabilities: np.ndarray
    seconds: float


@attrs.frozen
class Difference:
    """A method's metric less another's. The interval and p-value allow for the other tests made."""

    estimate: float
    low: float
    high: float
    p_value: float

    @property
    def is_significant(self) -> bool:
        return self.low > 0 or self.high < 0


class Scorer:
    """Knows the test rows' labels. Disjoint test sets are pooled; overlapping ones are averaged."""

    def __init__(self, labels: Labels, tests: list[np.ndarray], pos_label: Any = None) -> None:
        self.rows = rows = np.concatenate(tests)
        distinct, place = np.unique(rows, return_inverse=True)
        self.labels, self.n_rows = labels[rows], len(distinct)
        n_blocks = _N_BLOCKS if len(distinct) < _MANY_ROWS else _FEWER_BLOCKS
        self.blocks = labels[distinct].fold_numbers(n_blocks)[place]
        self.n_blocks = int(self.blocks.max()) + 1
        ends = np.cumsum([len(rows)] if len(distinct) == len(rows) else [len(t) for t in tests])
        self.parts = [slice(start, end) for start, end in zip([0, *ends], ends)]
        self.positive = _positive_column(labels, pos_label)
        is_binary = self.positive is not None
        self.metrics = [metric for metric in METRICS if is_binary or metric not in _FOR_TWO_CLASSES]

    def within(self, counted: np.ndarray) -> Scorer:
        """A scorer of the same predictions, for which only the marked test rows count."""
        narrower = copy.copy(self)
        narrower.labels = attrs.evolve(self.labels, weight=self.labels.weight * counted)
        return narrower

    def check(self, metric: str | None) -> str:
        """The metric's own spelling. The default is the first that suits the labels."""
        if metric is None:
            return self.metrics[0]
        for known in self.metrics:
            if known.lower() == metric.lower().replace("_", " ").replace("-", " "):
                return known
        raise ValueError(unknown("metric", metric, self.metrics))

    def summary(self, predictions: Predictions) -> tuple[dict[str, float], np.ndarray]:
        """Every metric, and each class's average precision."""
        wanted = [metric for metric in self.metrics if metric in _OF_RANKINGS]
        by_class = self._by_class(predictions, wanted, jackknife=False)[..., 0]
        values = {m: self._overall(by_class[:, :, k], m) for k, m in enumerate(wanted)}
        values |= {m: self._by_row(predictions, m)[0] for m in self.metrics if m not in wanted}
        return {m: float(values[m]) for m in self.metrics}, _mean(by_class[:, :, 0], axis=0)

    def replicates(self, predictions: Predictions, metric: str) -> np.ndarray:
        """The metric on all test rows, and then without each block of whole units."""
        if metric not in _OF_RANKINGS:
            return self._by_row(predictions, metric)
        values = self._by_class(predictions, [metric], jackknife=True)[:, :, 0]
        return self._overall(np.where(np.isnan(values), values[..., :1], values), metric)

    def _overall(self, values: np.ndarray, metric: str) -> np.ndarray:
        """The mean of (parts, classes, ...) values over the parts and the classes that count."""
        by_part = values[:, self.positive] if metric in _FOR_TWO_CLASSES else _mean(values, axis=1)
        return _mean(by_part, axis=0)

    def _by_class(
        self, predictions: Predictions, metrics: list[str], jackknife: bool
    ) -> np.ndarray:
        """(parts, classes, metrics, replicates)."""

        def measure(part: slice, column: int) -> list[np.ndarray]:
            y, blocks = self.labels, (self.blocks[part], self.n_blocks) if jackknife else (None, 1)
            ranking = Ranking(
                predictions.scores[part, column], y.positive[part, column], y.weight[part], *blocks
            )
            return [_OF_RANKINGS[metric](ranking) for metric in metrics]

        def measure_classes(columns: slice) -> list[list[list[np.ndarray]]]:
            return [[measure(p, c) for p in self.parts] for c in range(columns.start, columns.stop)]

        n_at_once = 1 + _MANY_ROWS // len(self.labels)
        return np.concatenate(
            map_blocks(measure_classes, self.labels.n_classes, n_at_once)
        ).swapaxes(0, 1)

    def _by_row(self, predictions: Predictions, metric: str) -> np.ndarray:
        y, proba = self.labels, predictions.probabilities
        if y.multilabel:
            truth = np.where(y.positive, proba, 1 - proba)
            is_right = (proba > 0.5) == y.positive
        else:
            truth = proba[y.positive][:, None]
            is_right = (proba.argmax(axis=1) == y.codes)[:, None]
        by_label = is_right if metric == "accuracy" else -np.log(truth.clip(_LEAST_PROBABILITY))
        values = by_label.mean(axis=1)

        def total(part: slice, amounts: np.ndarray) -> np.ndarray:
            return leaving_out(np.bincount(self.blocks[part], amounts[part], self.n_blocks))

        means = [ratio(total(p, values * y.weight), total(p, y.weight)) for p in self.parts]
        return _mean(np.array(means), axis=0)


def _positive_column(y: Labels, pos_label: Any) -> int | None:
    """Of two classes: the one asked for, or else 1 or True, or else the rarer."""
    classes = y.classes.tolist()
    if y.n_classes != 2 or y.multilabel:
        if pos_label is not None:
            raise ValueError("pos_label is only for a target with one of two classes in each row.")
        return None
    if pos_label is None:
        return int(classes in _NO_AND_YES or y.frequency[1] <= y.frequency[0])
    if pos_label not in classes:
        raise ValueError(f"pos_label={pos_label!r} is not among the classes, {classes}.")
    return classes.index(pos_label)


def merit(replicates: np.ndarray, metric: str) -> float:
    """A key by which the better method sorts last. Rounding errors make no difference to it."""
    value = -replicates[0] if metric in LOWER_IS_BETTER else replicates[0]
    return -np.inf if np.isnan(value) else round(float(value), 9)


def difference(first: np.ndarray, second: np.ndarray, n_tests: int, alpha: float) -> Difference:
    """A paired t-test on the jackknife of two methods' replicates, with Bonferroni's correction."""
    estimate, replicates = float(first[0] - second[0]), (first - second)[1:]
    freedom = len(replicates) - 1
    error = float(np.sqrt(freedom * replicates.var())) + _ROUNDING
    reach = error * float(stats.t.isf(alpha / n_tests / 2, freedom))
    p_value = min(1.0, 2 * n_tests * float(stats.t.sf(abs(estimate) / error, freedom)))
    return Difference(estimate, estimate - reach, estimate + reach, p_value)


def _mean(values: np.ndarray, axis: int) -> np.ndarray:
    """``nanmean`` without its warning."""
    return ratio(np.nansum(values, axis=axis), np.sum(~np.isnan(values), axis=axis))
