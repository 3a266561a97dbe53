"""Find the labels, and give them a type."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import polars as pl

from fusionkit.errors import examples, unknown
from fusionkit.files.names import class_groups, loose
from fusionkit.files.rows import is_id_name
from fusionkit.files.table import Table

LABEL_NAME = re.compile(
    r"((true|actual|gold)[\W_]?)?(y|label|target|class|category)s?([\W_]?true)?"
    r"|(ground[\W_]?)?truth|actual|gt|predicted",
    re.IGNORECASE,
)
_NO_LABEL = ["NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL", "<NA>", "?"]


def find_label_column(table: Table, target: str | None, free: list[str]) -> str:
    """The column ``target``, or the only one that is left, or one that is named like labels."""
    if target is not None:
        if found := table.find(target):
            return found
        raise ValueError(f"{table.source}: {unknown('label column', target, table.columns)}")
    plain = [column for column in free if not is_id_name(column)]
    for choices in (free, plain, [column for column in free if LABEL_NAME.fullmatch(column)]):
        if len(choices) == 1:
            return choices[0]
    raise ValueError(
        f"{table.source}: which of {examples([*free, *table.arrays])} holds the labels? "
        "Name one column as the target."
    )


def label_text(table: Table, column: str) -> pl.Series:
    """The labels in one spelling for each whole number, with null for a row that has none."""
    cells = table.text(column)
    spellings = {
        cell: None if cell in _NO_LABEL else re.sub(r"^\+?(-?\d+)([.,]0*)?$", r"\1", cell)
        for cell in cells.drop_nulls().unique()
    }
    return cells.replace(spellings) if any(a != b for a, b in spellings.items()) else cells


def typed(labels: list[str]) -> list[Any]:
    """Integers if that loses nothing, so that they sort as numbers; or else the text."""
    is_integers = all(re.fullmatch(r"-?[1-9]\d{0,17}|0", str(label)) for label in labels)
    return [int(label) if is_integers else str(label) for label in labels]


def merge_case_twins(labels: pl.Series, score_columns: list[str]) -> pl.Series:
    """One spelling for ``Cat`` and ``cat``, where the scores show that they are one class."""
    spellings = sorted(labels.drop_nulls().unique())
    chosen = {loose(label): label for label in spellings}
    if len(chosen) == len(spellings) or len(set(map(loose, score_columns))) < len(score_columns):
        return labels
    if score_columns and (len(chosen) == 2 or class_groups(score_columns, list(chosen))):
        return labels.replace({label: chosen[loose(label)] for label in spellings})
    return labels


def refuse_case_twins(classes: list[Any], source: str) -> None:
    spellings = [loose(label) for label in classes]
    if twins := [label for label in classes if spellings.count(loose(label)) > 1]:
        raise ValueError(
            f"{source}: the labels {examples(twins)} differ only in letter case. Spell one class "
            "one way, or give two classes different names."
        )


def is_copy_of_labels(values: np.ndarray, labels: pl.Series) -> bool:
    """Whether a column's values and the labels determine each other, on the labelled rows."""
    pairs = pl.DataFrame({"value": values, "label": labels}).drop_nulls().drop_nans()
    counts = {pairs.n_unique(), pairs["value"].n_unique(), pairs["label"].n_unique()}
    return len(counts) == 1 and 1 < counts.pop() < len(pairs)
