"""Each row belongs to one class."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np
from sklearn.utils import column_or_1d
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets

from fusionkit.data.columns import Columns
from fusionkit.data.labels import Labels
from fusionkit.data.rows import per_row
from fusionkit.data.views import Views
from fusionkit.errors import examples
from fusionkit.tasks.categorical import Categorical
from fusionkit.tasks.log_loss import softmax
from fusionkit.tasks.multilabel import Multilabel

_TINY = np.finfo(float).tiny


class Classification(Categorical):
    """The target is one label a row. Views add up as log probabilities, centred over classes."""

    name = saved_as = "classification"

    def encode(self, X: Views, y: Any) -> tuple[np.ndarray, np.ndarray]:
        labels = _checked(per_row(X, y, "y"))
        names = _name_columns(X, labels)
        order = np.argsort(names)
        columns = order[np.searchsorted(names[order], labels)]
        return columns[:, None] == np.arange(len(names)), names

    def to_target(self, truth: np.ndarray) -> np.ndarray:
        return truth.argmax(axis=1)

    def class_weights(self, class_weight: Any, truth: np.ndarray, names: np.ndarray) -> np.ndarray:
        return compute_sample_weight(class_weight, names[self.to_target(truth)])

    def check(self, y: Labels) -> None:
        present = y.classes[y.truth[y.weight > 0].any(axis=0)]
        if len(present) < 2:
            raise ValueError(
                f"y has only one class, {examples(present)}; fusion needs two or more."
            )
        super().check(y)

    def columns(self, X: Views, names: np.ndarray) -> Columns:
        """Classes are sorted. A lone score is for the class that was named last."""
        order = np.argsort(names)
        in_order = np.array_equal(order, np.arange(len(order)))
        if X.scores is not None and X.scores.ndim == 2:
            columns = Columns.for_one_score(X.scores, scored=int(in_order))
        else:
            columns = Columns(scored=X.scored)
        return columns if in_order else attrs.evolve(columns, order=order)

    def strata(self, truth: np.ndarray) -> np.ndarray:
        return self.to_target(truth)

    def to_additive(self, scores: np.ndarray) -> np.ndarray:
        logs = np.maximum(scores, self.floor)
        np.log(logs, out=logs)
        logs -= np.einsum("...c->...", logs)[..., None] / logs.shape[-1]
        return logs

    def from_additive(self, values: np.ndarray) -> np.ndarray:
        return softmax(values)

    def one_vs_rest(self) -> Multilabel:
        return Multilabel(**attrs.asdict(self))

    def to_outcomes(self, scores: np.ndarray) -> np.ndarray:
        return scores[..., None, :]

    def from_outcomes(self, outcomes: np.ndarray) -> np.ndarray:
        return outcomes[..., 0, :]

    def votes(self, scores: np.ndarray) -> np.ndarray:
        is_best = scores == np.fmax.reduce(scores, axis=-1, keepdims=True)
        return is_best / np.maximum(is_best.sum(axis=-1, keepdims=True), 1)

    def as_probabilities(self, scores: np.ndarray) -> np.ndarray:
        scores = scores + _TINY  # A row of zeros becomes uniform.
        return scores / scores.sum(axis=-1, keepdims=True)

    def predictions(self, probabilities: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return classes[probabilities.argmax(axis=1)]

    def margins(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


def task_of_classes(y: Any) -> Categorical:
    """Many labels if ``y`` has several columns, and otherwise classes."""
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    return Multilabel() if len(shape) == 2 and shape[1] > 1 else Classification()


def _checked(labels: np.ndarray) -> np.ndarray:
    labels = column_or_1d(labels, warn=True)
    if labels.dtype == object:
        if len(kinds := {type(label) for label in labels}) > 1:
            found = ", ".join(sorted(kind.__name__ for kind in kinds))
            raise ValueError(f"y has missing labels or mixed types ({found}).")
    elif labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise ValueError("y contains NaN or infinity. Pass rows without labels as unlabeled=.")
    if labels.dtype.kind not in "biuU":
        check_classification_targets(labels)
    return labels


def _name_columns(X: Views, y: np.ndarray) -> np.ndarray:
    """The label that each score column stands for."""
    seen, n_columns = np.unique(y), X.n_classes
    if X.classes is not None and set(seen.tolist()) <= set(X.classes):
        return np.asarray(X.classes, object if y.dtype == object else None)
    if n_columns is None or len(seen) == 1 or (X.classes is None and len(seen) == n_columns):
        return seen
    if y.dtype.kind in "iuf" and seen[0] >= 0 and seen[-1] < n_columns:
        by_column = np.arange(n_columns, dtype=y.dtype)
        if X.classes is None:
            return by_column
        # cross_val_predict numbers the labels in sorted order, and a user in column order.
        by_sorting = np.argsort(np.argsort(X.classes)).astype(y.dtype)
        if X.scores.ndim == 2:
            return by_sorting
        best = np.nan_to_num(X.scores, nan=-np.inf).argmax(axis=2)
        return max(by_sorting, by_column, key=lambda names: (names[best] == y[:, None]).sum())
    if X.classes is not None:
        strangers = [label for label in seen.tolist() if label not in X.classes]
        raise ValueError(f"y holds {examples(strangers)}, not among classes={list(X.classes)}.")
    if X.scores.ndim == 2:
        raise ValueError(
            f"Only binary classification is supported with (samples, views) scores, and y has "
            f"{len(seen)} classes. Pass scores as (samples, views, classes)."
        )
    raise ValueError(
        f"The scores have {n_columns} class columns, but y has {len(seen)} labels "
        f"({examples(seen)}). Name the columns with Views(..., classes=)."
    )
