"""What the target is: which column holds it, which rows have one, and what its classes are."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import attrs
import numpy as np
import polars as pl

from fusionkit.errors import examples, unknown
from fusionkit.tables.formats import read_table
from fusionkit.tables.names import class_groups, loose
from fusionkit.tables.options import Options, Source
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.table import Table

NO_VALUE = {"NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL", "<NA>", "?"}
"""How programs write an empty cell. Any of them may also be the name of a class."""
_USUAL_NAMES = ("label", "target")

Holders = dict[Sheet, str]
"""The files that hold one column of the target, and how each spells its name."""


@attrs.frozen(eq=False)
class Target:
    is_exclusive: ClassVar[bool] = True

    classes: list[Any]
    codes: np.ndarray
    """Each row's place among the classes; -1 for a row without a label."""

    @property
    def is_known(self) -> np.ndarray:
        return self.codes >= 0

    @property
    def y(self) -> np.ndarray:
        return np.array(self.classes)[self.codes[self.is_known]]

    def n_differing(self, sheet: Sheet, column: str, name: str) -> int:
        """The rows in which another column contradicts the target's column ``name``."""
        codes, _ = encode_predicted(sheet.text(column), self.classes)
        return int(np.count_nonzero((codes != self.codes) & (codes >= 0) & self.is_known))


@attrs.frozen(eq=False)
class ManyLabels(Target):
    """A row may have any of the ``classes``. Rows with the same labels have the same code."""

    is_exclusive = False

    indicators: np.ndarray
    columns: dict[str, Target]

    @classmethod
    def of(cls, columns: dict[str, Target]) -> ManyLabels:
        """From a target of 0 and 1 for each label."""
        names = sorted(columns)
        for name in names:
            if not is_no_and_yes(columns[name].classes):
                raise ValueError(
                    f"With several --target columns, each must hold 0 and 1; {name!r} has "
                    f"{examples(columns[name].classes)}. For amounts, give --task regression."
                )
        cells = np.column_stack([columns[name].codes for name in names])
        is_known = (cells >= 0).all(axis=1)
        if (is_gap := (cells < 0) & (cells >= 0).any(axis=1, keepdims=True)).any():
            raise ValueError(
                f"{is_gap.any(axis=1).sum():,} rows have some labels, but are empty in "
                f"{examples(np.array(names)[is_gap.any(axis=0)].tolist())}. Write 0 for a label "
                "that a row lacks, or empty all of them in a row to predict."
            )
        combinations = np.unique(cells, axis=0, return_inverse=True)[1].ravel()
        return cls(names, np.where(is_known, combinations, -1), cells, columns)

    @property
    def y(self) -> np.ndarray:
        return self.indicators[self.is_known]

    def n_differing(self, sheet: Sheet, column: str, name: str) -> int:
        return self.columns[name].n_differing(sheet, column, name)


def is_no_and_yes(classes: Sequence[Any]) -> bool:
    """Whether two classes say by themselves that the one which sorts last is positive."""
    return set(map(loose, classes)) in ({"0", "1"}, {"-1", "1"}, {"false", "true"})


def read_label_file(source: Source, targets: list[str], header: bool | None) -> Table:
    """A first line is data if one of its cells comes again in its column, and it names nothing."""
    table = read_table(source, header)
    if header is not None:
        return table
    if not table.has_header or table.numeric_columns or any(map(table.find, [*targets, "id"])):
        return table
    repeats = any((table.text(column) == column).any() for column in table.columns)
    return read_table(source, header=False) if repeats else table


def label_column(sheet: Sheet, name: str | None) -> str:
    """The column ``name``; or else the only one left, or the one with a usual name."""
    if name is not None and not sheet.found([name]):
        raise ValueError(f"{sheet.source}: {unknown('label column', name, sheet.table.columns)}")
    for choices in (sheet.found([name]), sheet.free, sheet.found(_USUAL_NAMES)):
        if len(choices) == 1:
            return choices[0]
    raise ValueError(
        f"{sheet.source}: which of {examples([*sheet.free, *sheet.table.arrays])} holds the "
        "labels? Name one column with --target."
    )


def read_many_labels(holders: dict[str, Holders], sheets: list[Sheet], options: Options) -> Target:
    if len(holders) < 2:
        raise ValueError("--task multilabel needs a --target column for each of several labels.")
    if options.implies_classes:
        raise ValueError("--classes, --positive and --confidence are for a single --target.")
    return ManyLabels.of({n: read_classes(its, sheets, options) for n, its in holders.items()})


def disagreement(first: Sheet, other: Sheet, column: str, count: int) -> ValueError:
    return ValueError(
        f"{first.source} and {other.source} disagree on the label of {count:,} "
        f"rows, in {column!r}. If their rows are joined wrongly, name the key with --id."
    )


def read_classes(holders: Holders, sheets: list[Sheet], options: Options) -> Target:
    """The labels in the holders' columns, which must agree. ``sheets`` are the score files."""
    holders = {s: c for s, c in holders.items() if s.table.is_discrete(c)} or holders
    first, column = next(iter(holders.items()))
    where = f"{first.source}, column {column!r}"
    names = [c for s in sheets for c in (*s.table.numeric_columns, *s.table.arrays)]
    names += [c for s in sheets for c in s.table.axis_names.get("classes", ())]
    score_columns = [name for name in names if name != column]
    texts = {sheet: sheet.text(name) for sheet, name in holders.items()}
    spellings = {plain(cell) for text in texts.values() for cell in text.drop_nulls().unique()}
    classes = _classes(spellings, score_columns, options, where)
    agreed = np.full(len(texts[first]), -1)
    for sheet, text in texts.items():
        codes, unmatched = encode(text, classes)
        if unmatched:
            raise ValueError(f"{sheet.source} has labels not in --classes: {examples(unmatched)}.")
        if (differ := (agreed != codes) & (agreed >= 0) & (codes >= 0)).any():
            raise disagreement(first, sheet, column, differ.sum())
        agreed = np.maximum(agreed, codes)
        sheet.assign([holders[sheet]], "labels")
    return Target(classes, agreed)


def _classes(spellings: set[str], columns: list[str], options: Options, where: str) -> list[Any]:
    if options.classes:
        return sorted(typed(options.classes))
    names = sorted(spellings - NO_VALUE)
    if len(merged := {loose(name): name for name in names}) < len(names):
        # Cat and cat are one class if the scores have room for no more.
        has_twin_columns = bool(class_groups(columns, names))
        if columns and not has_twin_columns:
            names = sorted(merged.values())
        elif not has_twin_columns:
            twins = [name for name in names if sum(loose(name) == loose(n) for n in names) > 1]
            raise ValueError(
                f"{where}: the labels {examples(twins)} differ only in letter case. "
                "List the classes with --classes, in one spelling or in both."
            )
    for word in sorted(spellings & NO_VALUE):
        if class_groups(columns, [*names, word]):
            names.append(word)
        elif names and not columns and isinstance(typed(names)[0], str):
            raise ValueError(
                f"{where}: {word!r} may be a class, or mark a row without a label. "
                "List the classes with --classes, with it or without it."
            )
    if len(names) < 2:
        raise ValueError(
            f"{where} needs labels of two or more classes; found {examples(names)}. "
            "If a word such as NA is a class, list the classes with --classes."
        )
    return sorted(typed(names))


def plain(label: Any) -> str:
    """One spelling for each whole number."""
    return re.sub(r"^\+?(-?\d+)([.,]0*)?$", r"\1", str(label))


def typed(labels: Iterable[Any]) -> list[Any]:
    """Integers if that loses nothing, so that they sort as numbers; or else the text."""
    texts = [plain(label) for label in labels]
    is_integers = all(re.fullmatch(r"-?[1-9]\d{0,17}|0", text) for text in texts)
    return [int(text) if is_integers else text for text in texts]


def class_called(name: Any, classes: Sequence[Any]) -> Any:
    """The class that a user means by ``name``."""
    (code,), _ = encode(pl.Series([str(name)]), classes)
    if code < 0:
        raise ValueError(unknown("class", name, map(str, classes)))
    return classes[code]


def encode_predicted(cells: pl.Series, classes: Sequence[Any]) -> tuple[np.ndarray, list[str]]:
    """``encode`` for the classes in a score file, where Weka numbers them, as ``2:dog``."""
    codes, unmatched = encode(cells, classes)
    return encode(cells.str.replace(r"^\d+:", ""), classes) if unmatched else (codes, [])


def encode(cells: pl.Series, classes: Sequence[Any]) -> tuple[np.ndarray, list[str]]:
    """Each cell's place among the classes or -1, and the cells that are no class and not empty."""
    places = {spell(c): place for spell in (loose, plain) for place, c in enumerate(classes)}
    distinct = cells.drop_nulls().unique().sort().to_list()
    codes = {cell: places.get(plain(cell), places.get(loose(cell), -1)) for cell in distinct}
    unmatched = [cell for cell, code in codes.items() if code < 0 and cell not in NO_VALUE]
    if not codes:
        return np.full(len(cells), -1), []
    return cells.replace_strict(codes, default=-1, return_dtype=pl.Int64).to_numpy(), unmatched
