"""Decide whether score files hold nothing but votes, who the judges are, and what the classes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusionkit.data.frames import is_free_text
from fusionkit.errors import examples
from fusionkit.interfaces.task import MANY_VALUES
from fusionkit.tables.columns import LONG, candidates, fractions_among
from fusionkit.tables.names import NO_VALUE, class_named_by, loose, plain, typed
from fusionkit.tables.options import Options
from fusionkit.tables.sheets import Sheet
from fusionkit.tasks.classes.vote_words import (
    Remedies,
    is_whole,
    may_be_no_vote,
    refuse_gaps,
    refuse_slips,
    unclear_gap,
)

ENOUGH_LABELS = 200
"""On fewer labelled items, an honest judge may be perfect, or seem no better than chance."""
_FLAGS = Remedies(
    "give --missing-values {}",
    "list all the --classes",
    f"Name the judges with --scores, or the other columns with --ignore. {LONG}",
)
_NO_AND_YES = {"TRUE", "FALSE", "YES", "NO"}


def find_judges(sheets: list[Sheet], known: Sequence[Any], options: Options) -> list[Any]:
    """Set the sheets' ``judges`` if all views are votes; return the classes, ``known`` or voted."""
    columns = {sheet: _columns(sheet, options) for sheet in sheets}
    if options.confidence or not all(_may_be_votes(*its, known) for its in columns.items()):
        return list(known)
    cells = {(s, c): s.table.distinct(c) for s, its in columns.items() for c in its}
    listed = {loose(label) for label in known}
    gaps = {*map(loose, options.missing_values)} - listed
    words = {
        column: {loose(cell) for cell in its if cell not in NO_VALUE or cell in known} - gaps
        for column, its in cells.items()
    }
    if any(_are_scores(its, listed, options) for its in words.values()):
        return list(known)
    words = {place: its for place, its in words.items() if _is_judge(*place, its, listed, options)}
    if not (voted := set[str]().union(*words.values())) or {s for s, _ in words} != set(sheets):
        return list(known)
    spellings = {loose(cell): plain(cell) for cell in sorted(set().union(*cells.values()))}
    judges = {_where(*place): {spellings[word] for word in its} for place, its in words.items()}
    _refuse_unclear(judges, {spellings.get(word, word) for word in listed}, options)
    if not options.classes and "na" not in listed | gaps:
        _refuse_na_among_codes({column: cells[column] for column in words})
    for sheet in sheets:
        sheet.judges = [column for own, column in words if own is sheet]
    return sorted(typed([*known, *(spellings[word] for word in voted - listed)]))


def _columns(sheet: Sheet, options: Options) -> list[str]:
    table = sheet.table
    return sheet.found(options.score_columns) or [
        column
        for column in candidates(sheet)
        if column in sheet.judges
        or table.is_numeric(column)
        or not is_free_text(table.text(column).to_numpy())
    ]


def _may_be_votes(sheet: Sheet, columns: list[str], classes: Sequence[Any]) -> bool:
    """Fractions are scores. So are indicators and counts, with a column for each class."""
    table = sheet.table
    if table.arrays or not columns or not all(map(table.is_discrete, columns)):
        return False
    numeric = [] if sheet.judges else list(filter(table.is_numeric, columns))
    are_words = bool(classes) and isinstance(classes[0], str)
    if are_words and any(class_named_by(column, classes) for column in numeric):
        return False
    if len(numeric) < 2:
        return True
    cells = np.array([table.codes(column) for column in numeric])
    return not (np.ptp(cells.sum(axis=0)) == 0 and np.ptp(cells, axis=1).any())


def _are_scores(words: set[str], listed: set[str], options: Options) -> bool:
    """Whole numbers are scores only if they are many, or if the user says what they score."""
    if not is_whole(words) or words <= listed:
        return False
    is_said = options.positive is not None and not all(map(may_be_no_vote, words - listed))
    return is_said or (len(words) > MANY_VALUES and len(words & listed) <= len(words) / 2)


def _is_judge(
    sheet: Sheet, column: str, words: set[str], listed: set[str], options: Options
) -> bool:
    if not listed or words & listed or is_whole(words) or not words:
        return True
    is_rule = len(words) == 1 and sheet.table.text(column).has_nulls()  # It names one class.
    return is_rule or column in (*sheet.judges, *sheet.found(options.score_columns))


def _where(sheet: Sheet, column: str) -> str:
    return f"{sheet.source}, column {column!r}"


def _refuse_unclear(judges: dict[str, set[str]], listed: set[str], options: Options) -> None:
    """A vote that no label names is a class only if nothing else explains it."""
    refuse_gaps(judges, listed, _FLAGS)
    unlisted = {where: sorted(its - listed) for where, its in judges.items() if its - listed}
    are_numbers = all(map(is_whole, unlisted.values()))
    for where, new in unlisted.items():
        if are_numbers and listed and (len(listed) == 2 or not is_whole(listed)):
            raise ValueError(
                f"{where}: {examples(new)} is no class. If these are votes, list all the "
                "--classes, or give --missing-values. If they are scores, name their class with "
                f"--positive. If the column is the key, give --id; or else --ignore it. {LONG}"
            )
        if options.classes:
            raise ValueError(
                f"{where}: {examples(new)} is not among the --classes. Correct it, list it, or "
                f"give it to --missing-values. {_FLAGS.columns}"
            )
    refuse_slips(judges, listed, _FLAGS)


def _refuse_na_among_codes(cells: dict[tuple[Sheet, str], list[str]]) -> None:
    """``NA`` is how R writes a gap, but beside ``EU`` and ``APAC`` it may be one more code."""
    others = set[str]().union(*cells.values()) - NO_VALUE
    if all(word.isupper() and word[1:] for word in others) and not others <= _NO_AND_YES:
        for place in (place for place, its in cells.items() if "NA" in its):
            raise unclear_gap(_where(*place), "NA", _FLAGS)


def refuse_votes_beside_a_score(sheet: Sheet, options: Options) -> None:
    """Without labels, nothing shows whether the one column of fractions is the view."""
    table, columns = sheet.table, _columns(sheet, options)
    fractional = fractions_among(table, columns)
    if len(fractional) != 1 or options.score_columns or options.confidence:
        return
    order = np.argsort(table.numbers(fractional[0]))

    def says_more(column: str) -> bool:
        """A constant doesn't, and neither does a 0 or 1 that only cuts the score in two."""
        codes = table.codes(column)[order]
        n_changes = np.count_nonzero(np.diff(codes[~np.isnan(codes)]))
        return bool(n_changes > (1 if table.is_numeric(column) else 0))

    if others := [c for c in columns if c not in fractional and says_more(c)]:
        raise ValueError(
            f"No labels, and {sheet.source} has fractions in {fractional[0]!r} beside "
            f"{examples(others)}, which may be votes or scores. Name the views with --scores, or "
            "the other columns with --ignore. For a vote and how sure it is, give --confidence "
            f"VOTE {fractional[0]} and the --classes. {LONG}"
        )
