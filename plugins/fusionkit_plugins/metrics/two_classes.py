"""The base of the metrics that are about one class of two."""

from __future__ import annotations

from typing import Any

import fusionkit as fk


@fk.component
class OfPositiveClass(fk.Metric):
    """Measures the positive class of two, or else each of many labels, and takes the mean.

    Parameters
    ----------
    pos_label
        The positive class. The default is that of the model or the comparison.
    """

    pos_label: Any = None

    def check_labels(self, y: fk.Labels) -> fk.Metric:
        super().check_labels(y)
        self.columns(y)
        return self

    def columns(self, y: fk.Labels) -> list[int]:
        column = y.positive_column
        if self.pos_label is not None:
            column = y.task.positive_column(y.truth, y.classes, self.pos_label)
        if column is not None:
            return [column]
        if y.task.is_exclusive:
            raise ValueError(
                f"{self.title} is for two classes, and there are {y.n_classes}. "
                "Choose a metric that averages over classes, such as map or f1-macro."
            )
        return list(range(y.n_classes))
