"""Each row belongs to one class."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
from sklearn.utils import column_or_1d
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets

from fusionkit.data import frames
from fusionkit.data.columns import Columns
from fusionkit.data.labels import Labels
from fusionkit.data.rows import per_row
from fusionkit.data.views import Views
from fusionkit.errors import examples
from fusionkit.optimize.log_loss import normalise, softmax
from fusionkit.tasks.classes.categorical import Categorical
from fusionkit.tasks.classes.class_names import name_columns
from fusionkit.tasks.classes.column_order import refuse_misplaced_columns
from fusionkit.tasks.classes.multilabel import Multilabel

_NO_AND_YES = ({0, 1}, {-1, 1}, {"0", "1"}, {"-1", "1"})
"""Labels that say by themselves which is positive. False and True equal 0 and 1."""
_TINY = np.finfo(float).tiny


class Classification(Categorical):
    """The target is one label a row. Views add up as log probabilities, centred over classes."""

    name = saved_as = "classification"
    is_exclusive = True

    def encode(self, X: Views, y: Any) -> tuple[np.ndarray, np.ndarray]:
        labels = _checked(per_row(X, y, "y"))
        names = name_columns(X, labels)
        order = np.argsort(names)
        columns = order[np.searchsorted(names[order], labels)]
        return columns[:, None] == np.arange(len(names)), names

    def to_target(self, truth: np.ndarray) -> np.ndarray:
        return truth.argmax(axis=1)

    def class_weights(self, class_weight: Any, truth: np.ndarray, names: np.ndarray) -> np.ndarray:
        codes = self.to_target(truth)
        if not isinstance(class_weight, Mapping):
            return compute_sample_weight(class_weight, codes)
        # By spelling, since keys that came from JSON or a command line are text.
        spellings = [frames.as_text(name) for name in names.tolist()]
        by_class = np.ones(len(names))
        for label, weight in class_weight.items():
            is_meant = [
                label == name or frames.as_text(label) == text
                for name, text in zip(names.tolist(), spellings)
            ]
            if not any(is_meant):
                raise ValueError(
                    f"class_weight has {label!r}, and the classes are {examples(names)}."
                )
            if not 0 <= weight < np.inf:
                raise ValueError(f"class_weight gives {label!r} the weight {weight!r}.")
            by_class[is_meant] = weight
        return by_class[codes]

    def positive_column(self, truth: np.ndarray, names: np.ndarray, pos_label: Any) -> int | None:
        """The one asked for, or else 1 or True, or else the rarer."""
        classes = names.tolist()
        if len(classes) != 2:
            return super().positive_column(truth, names, pos_label)
        if pos_label is not None and pos_label not in classes:
            raise ValueError(f"pos_label={pos_label!r} is not among the classes, {classes}.")
        if pos_label is not None:
            return classes.index(pos_label)
        first, last = np.argsort(names).tolist()
        sizes = truth.sum(axis=0)
        return last if set(classes) in _NO_AND_YES or sizes[last] <= sizes[first] else first

    def check(self, y: Labels) -> None:
        present = y.classes[y.truth[y.weight > 0].any(axis=0)]
        if len(present) < 2:
            raise ValueError(
                f"y has only one class, {examples(present)}; fusion needs two or more."
            )
        super().check(y)

    def check_reading(self, X: Views, y: Labels) -> None:
        refuse_misplaced_columns(X, y)

    def columns(self, X: Views, names: np.ndarray) -> Columns:
        """Classes are sorted. A lone score is for the class that was named last."""
        order = np.argsort(names)
        in_order = np.array_equal(order, np.arange(len(order)))
        columns = Columns(None if in_order else order, X.scored)
        if X.scores is None:
            return columns
        if X.scores.ndim == 3:
            return columns.fitted_to(X.scores)
        if len(names) == 2:
            return attrs.evolve(columns, scored=int(in_order)).fitted_to(X.scores)
        if names.dtype.kind not in "iuf":
            raise ValueError(
                f"There is one number a view, and {len(names)} classes, {examples(names)}. Give a "
                "score for each class, or votes for classes that are numbers."
            )
        return attrs.evolve(columns, votes=names[order].astype(float))

    def strata(self, truth: np.ndarray) -> np.ndarray:
        return self.to_target(truth)

    def to_additive(self, scores: np.ndarray) -> np.ndarray:
        return self.floored_log(scores, centred=True)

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

    def as_predictions(self, scores: np.ndarray) -> np.ndarray:
        return normalise(np.add(scores, _TINY, order="C"))  # A row of zeros becomes uniform.

    def predictions(self, decided: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return classes[decided.argmax(axis=1)]

    def misfits(self, probabilities: np.ndarray, decided: np.ndarray, y: Labels) -> np.ndarray:
        return np.where(decided[y.truth], -np.inf, -probabilities[y.truth])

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
