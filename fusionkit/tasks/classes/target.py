"""Read a target of classes from files: whether it is one, and what its classes are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusionkit.errors import examples
from fusionkit.interfaces.task import MANY_VALUES
from fusionkit.tables.columns import candidates, fractions_among
from fusionkit.tables.names import (
    NO_VALUE,
    class_groups,
    encode,
    encode_predicted,
    loose,
    plain,
    typed,
)
from fusionkit.tables.options import Options
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.target import Holders, TargetColumn
from fusionkit.tasks.classes.panel_columns import find_judges


def holds_classes(holders: dict[str, Holders], sheets: list[Sheet], options: Options) -> bool:
    """Whether the target's columns are classes, or an error if they may as well be amounts."""
    if options.implies_classes:
        return True
    if not holders:
        _refuse_bare_numbers(sheets[0], options)
    # In a submission file, the column with the target's name holds scores.
    whole = [[(s, c) for s, c in its.items() if s.table.is_discrete(c)] for its in holders.values()]
    if not all(whole):
        return False
    widths = [len(sheet.table.numeric_columns) for sheet in sheets]
    widths += [array.shape[-1] for sheet in sheets for array in sheet.table.arrays.values()]
    for (sheet, column), *_ in whole:
        count = sheet.table.text(column).drop_nulls().n_unique()
        if sheet.table.is_numeric(column) and count > max([MANY_VALUES, *(w + 1 for w in widths)]):
            sheet.table.numbers(column)  # They may only seem whole because they can't be read.
            raise ValueError(
                f"{sheet.source}, column {column!r} holds {count:,} different whole numbers. Give "
                "--task regression if they are amounts, or --task classification if classes."
            )
    return True


def _refuse_bare_numbers(sheet: Sheet, options: Options) -> None:
    """Without labels, a single column that is no probability may be a margin or an amount."""
    columns = sheet.found(options.score_columns) or candidates(sheet)
    fractional = fractions_among(sheet.table, columns)
    if len(fractional) == 1:
        numbers = sheet.table.numbers(fractional[0])
        if ((numbers < 0) | (numbers > 1)).any():
            raise ValueError(
                f"No labels, and {sheet.source}, column {fractional[0]!r} may hold amounts or one "
                "class's scores. Give --task regression or --task classification."
            )


def read_classes(
    holders: Holders, sheets: list[Sheet], options: Options, may_be_votes: bool = False
) -> tuple[list[Any], TargetColumn]:
    """The classes in the holders' columns or in votes, and each row's place among them."""
    holders = {s: c for s, c in holders.items() if s.table.is_discrete(c)} or holders
    first, column = next(iter(holders.items()))
    where = f"{first.source}, column {column!r}"
    names = [c for s in sheets for c in (*s.table.numeric_columns, *s.table.arrays)]
    names += [c for s in sheets for c in s.table.axis_names.get("classes", ())]
    score_columns = [name for name in names if name != column]
    texts = {sheet: sheet.text(name) for sheet, name in holders.items()}
    spellings = {plain(cell) for text in texts.values() for cell in text.drop_nulls().unique()}
    classes = _classes(spellings, score_columns, options, where)
    for sheet, text in texts.items():
        if unmatched := encode(text, classes)[1]:
            raise ValueError(f"{sheet.source} has labels not in --classes: {examples(unmatched)}.")
    if may_be_votes:
        for sheet, name in holders.items():
            sheet.assign([name], "labels")
        classes = find_judges(sheets, classes, options)

    def places(sheet: Sheet, column: str) -> np.ndarray:
        codes, _ = encode_predicted(sheet.text(column), classes)
        return np.where(codes < 0, np.nan, codes)

    return classes, TargetColumn.agreed(holders, places, "labels")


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


def is_no_and_yes(classes: Sequence[Any]) -> bool:
    """Whether two classes say by themselves that the one which sorts last is positive."""
    return set(map(loose, classes)) in ({"0", "1"}, {"-1", "1"}, {"false", "true"})
