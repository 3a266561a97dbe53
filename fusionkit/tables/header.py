"""Whether a table's first row holds names or data."""

from __future__ import annotations

import re

import polars as pl

from fusionkit.tables.cells import MISSING, mostly_numbers

_WHOLE = re.compile(r"[+-]?\d+([.,]0+)?")
_NUMBER = re.compile(r"[+\-−]?(\d[\d.,\s]*|[.,]\d+)(e[+-]?\d+)?%?|-inf", re.IGNORECASE)
_ID = re.compile(r"(.*_)?id", re.IGNORECASE)


def is_header(first: list[str], below: list[pl.Series]) -> bool | None:
    """True for names, False for data, and None if the columns ``below`` allow both."""
    if not first[0] and all(first[1:]) and len(set(first)) == len(first):
        return True  # An index has no name.
    if any(_NUMBER.fullmatch(cell) and not _WHOLE.fullmatch(cell) for cell in first):
        return False
    if not below or below[0].is_empty():
        return not all(map(_NUMBER.fullmatch, first))
    words: list[tuple[str, list[str]]] = []
    numbers: list[tuple[str, list[str]]] = []
    for cell, column, is_numeric in zip(first, below, mostly_numbers(below)):
        is_word = not _NUMBER.fullmatch(cell) and cell.lower() not in [*MISSING, "inf"]
        if _ID.fullmatch(cell) or (is_word and is_numeric and column.null_count() < len(column)):
            return True
        rest = [value.strip() for value in column.drop_nulls()]
        (numbers if is_numeric and not is_word else words).append((cell, rest))
    if any(_is_like(cell, rest) for cell, rest in words):
        return False
    return _are_class_numbers(numbers, bool(words)) if numbers else True


def _is_like(cell: str, rest: list[str]) -> bool:
    """Whether a word comes again in its column, or differs from all of it only in digits."""
    return cell in rest or {re.sub(r"\d+", "0", one) for one in rest} == {re.sub(r"\d+", "0", cell)}


def _are_class_numbers(columns: list[tuple[str, list[str]]], has_words: bool) -> bool | None:
    """Whole numbers can name columns, as pandas' 0, 1, 2 do, if the cells below look different."""
    names = [cell for cell, _ in columns]
    if len(set(names)) < len(names) or not all(map(_WHOLE.fullmatch, names)):
        return False
    blends_in = any(
        _WHOLE.fullmatch(value) and value.isdigit() == cell.isdigit()
        for cell, rest in columns
        for value in rest
    )
    counts_up = names == list(map(str, range(len(names))))
    if not blends_in:
        # 1, 0 may be a row of certain probabilities.
        return None if names in (["1"], ["1", "0"]) and not has_words else True
    if counts_up and len(names) > 1:
        return True if has_words else None
    return None if has_words else False
