"""All that differs between tasks in writing predictions."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl

from fusionkit.tables.blueprint import Blueprint
from fusionkit.tables.fitted import blueprint_of
from fusionkit.tables.names import class_groups, class_named_by, loose
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.target import encode, is_no_and_yes


class ClassForm:
    """The predicted class, perhaps a set, and each class's probability."""

    def predict(self, model: Any, X: Any, is_joint: bool = False) -> tuple[np.ndarray, Any]:
        """The model's answers, and its intervals if it has any."""
        return model.unlabeled_proba_ if is_joint else model.predict_proba(X), None

    def names(self, classes: list[Any], has_coverage: bool) -> list[str]:
        return ["predicted", *["set"] * has_coverage, *(f"p_{label}" for label in classes)]

    def columns(self, model: Any, answers: np.ndarray, intervals: Any) -> list[pl.Series]:
        labels, has_sets = [str(label) for label in model.classes_], model.coverage is not None
        chosen = [model.decisions(answers), *([model.sets(answers)] if has_sets else [])]
        cells = [*(_listed(one, labels) for one in chosen), *answers.T]
        return list(map(pl.Series, self.names(labels, has_sets), cells))

    def wanted(
        self, sheet: Sheet, columns: list[str], origin: Blueprint, positive: Any, offered: list[str]
    ) -> dict[str, str]:
        """What each of a sample's ``columns`` gets."""
        named = _by_name(sheet, columns, origin.classes, offered)
        return {
            column: named.get(column) or _by_cells(sheet, column, origin, positive, offered)
            for column in columns
        }


class ValueForm:
    """The predicted number of each output, and perhaps the ends of its interval."""

    def predict(self, model: Any, X: Any, is_joint: bool = False) -> tuple[np.ndarray, Any]:
        answers = model.unlabeled_scores_ if is_joint else model.predict(X)
        if model.coverage is None:
            return answers, None
        # An interval moves with its prediction.
        shift = answers.reshape(len(X), -1) - model.ranking_scores(X) if is_joint else np.zeros(1)
        ends = model.predict_interval(X).reshape(len(X), len(model.classes_), 2)
        return answers, ends + shift[..., None]

    def names(self, classes: list[Any], has_coverage: bool) -> list[str]:
        parts = ["predicted", *["lower", "upper"] * has_coverage]
        return [f"{part}_{o}" for part in parts for o in classes] if classes[1:] else parts

    def columns(self, model: Any, answers: np.ndarray, intervals: Any) -> list[pl.Series]:
        outputs = (model.origin_ or blueprint_of(model)).classes
        parts = [answers, *([] if intervals is None else np.moveaxis(intervals, -1, 0))]
        cells = np.hstack([np.reshape(part, (len(answers), len(outputs))) for part in parts])
        return list(map(pl.Series, self.names(outputs, intervals is not None), cells.T))

    def wanted(
        self, sheet: Sheet, columns: list[str], origin: Blueprint, positive: Any, offered: list[str]
    ) -> dict[str, str]:
        # ``offered`` starts with each output's prediction, which the output's name also asks for.
        names = [*zip(origin.classes, offered), *zip(offered, offered)]
        known = {loose(name): its for name, its in names}
        found = {column: known[loose(column)] for column in columns if loose(column) in known}
        rest = [column for column in columns if column not in found]
        if len(rest) == len(origin.classes) == 1 and "predicted" not in found.values():
            is_free = rest[0].lower() not in ("lower", "upper")
            if is_free and sheet.table.is_numeric(rest[0]):
                return found | {rest[0]: "predicted"}
        if rest:
            raise ValueError(
                f"{sheet.source}: what goes in the column {rest[0]!r}? Give one such as --fill "
                f"{rest[0]} {offered[0]}, or --fill {rest[0]} keep to leave it as it is."
            )
        return found


def form_of(task: str) -> ClassForm | ValueForm:
    return _FORMS[task]


_FORMS: dict[str, ClassForm | ValueForm] = {
    "classification": ClassForm(),
    "multilabel": ClassForm(),
    "regression": ValueForm(),
}


def _listed(is_chosen: np.ndarray, names: list[str]) -> pl.Series:
    """Each row's chosen classes, with a bar between them."""
    cells = (pl.when(pl.Series(its)).then(pl.lit(name)) for name, its in zip(names, is_chosen.T))
    return pl.select(pl.concat_str(cells, separator="|", ignore_nulls=True)).to_series()


def _by_name(
    sheet: Sheet, columns: list[str], classes: list[Any], offered: list[str]
) -> dict[str, str]:
    """The columns that are named after a class, or ``set``. ``predicted`` proves nothing."""
    named = {column: class_named_by(column, classes) for column in columns}
    for group in class_groups(columns, classes).values():
        named |= {column: label for label, column in group.items()}
    found = {
        column: f"p_{label}"
        for column, label in named.items()
        if label is not None and _may_be_probabilities(sheet.table.text(column))
    }
    return found | {column: column for column in columns if column in offered[1:]}


def _by_cells(
    sheet: Sheet, column: str, origin: Blueprint, positive: Any, offered: list[str]
) -> str:
    """What a column wants, if its sample values leave one reading."""
    cells, classes = sheet.table.text(column), origin.classes
    is_alone = sheet.free == [column]
    may_be_labels = not encode(cells, classes)[1]
    may_be_probabilities = _may_be_probabilities(cells) and (len(classes) == 2 or not is_alone)
    if positive is None and is_no_and_yes(classes):
        positive = max(classes)
    if origin.is_exclusive:
        if may_be_labels and not may_be_probabilities:
            return "predicted"
        if may_be_probabilities and not may_be_labels and is_alone and positive is not None:
            return f"p_{positive}"
    raise ValueError(
        f"{sheet.source}: what goes in the column {column!r}? For the label, give --fill {column} "
        f"predicted. For a probability, give one such as --fill {column} {offered[-1]}. "
        f"To leave it as it is, give --fill {column} keep."
    )


def _may_be_probabilities(cells: pl.Series) -> bool:
    numbers = cells.drop_nulls().str.replace(",", ".").cast(pl.Float64, strict=False)
    return bool(numbers.is_between(0, 1).fill_null(False).all())
