"""From a file's bytes to a grid of text cells. This finds the separator, and polars reads cells."""

from __future__ import annotations

import codecs
import collections
import contextlib
import gzip
import re
from collections.abc import Iterator
from pathlib import Path

import attrs
import numpy as np
import polars as pl

from fusionkit.errors import examples
from fusionkit.tables.cells import end_to_end

SAMPLE_ROWS = 100  # The rows that show a file's shape. Every row is then checked against it.
_SEPARATORS = "\t;|,"  # On a tie the comma loses, since it may be the decimal mark.
_QUOTED = rb'"[^"]*(?:""[^"]*)*"'
_QUOTE, _NEWLINE = b'"\n'


def is_gzipped(path: str) -> bool:
    return path.lower().endswith(".gz")


def read_bytes(path: str) -> bytes:
    data = Path(path).read_bytes()
    with reading(path, "gzip"):
        return gzip.decompress(data) if is_gzipped(path) else data


@contextlib.contextmanager
def reading(path: str, kind: str, errors: type[Exception] = Exception) -> Iterator[None]:
    """Each library has its own errors for a damaged file."""
    try:
        yield
    except MemoryError:
        raise
    except errors as error:
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(f"{path} can't be read as {kind}: {cause}") from None


def plain_lines(path: str, data: bytes, wanted: str = "CSV UTF-8") -> bytes:
    """UTF-8 with no byte-order mark and one kind of line ending."""
    try:
        if not data.isascii():
            data.decode()
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not UTF-8 text (byte {error.start + 1}). Save it as {wanted}."
        ) from None
    data = data.removeprefix(codecs.BOM_UTF8)
    # Python's csv module doubles the return on Windows, and that is no blank line.
    return re.sub(rb"\r\r\n|\r\n?", b"\n", data) if b"\r" in data else data


@attrs.frozen(eq=False)
class Grid:
    """A text file or a worksheet, with every cell as text."""

    source: str
    cells: pl.DataFrame
    widths: np.ndarray
    """How many cells each row was written with."""
    lines: np.ndarray
    """Where each row starts in the file, counting from 1."""
    may_use_commas: bool = False
    may_have_row_names: bool = False

    def __getitem__(self, rows: slice | np.ndarray) -> Grid:
        return attrs.evolve(
            self, cells=self.cells[rows], widths=self.widths[rows], lines=self.lines[rows]
        )

    def __len__(self) -> int:
        return len(self.lines)

    def row(self, number: int) -> list[str]:
        return [(cell or "").strip() for cell in self.cells.row(number)]

    def below(self, number: int) -> list[pl.Series]:
        """A sample of each column under this row."""
        return self.cells[number + 1 : SAMPLE_ROWS].get_columns()

    def describe(self, number: int, reason: str) -> str:
        return f"line {self.lines[number]}, {reason}: {examples(filter(None, self.row(number)))}"


def filled_cells(cells: pl.DataFrame) -> np.ndarray:
    flat = end_to_end(cells.get_columns()).rechunk().str.contains(r"\S").fill_null(False)
    return flat.to_numpy().reshape(cells.shape[::-1]).T


def has_fractions(cells: pl.Series) -> bool:
    return bool(cells.head(SAMPLE_ROWS).str.contains(r"^\s*-?\d*[.,]\d+\s*$").any())


def read_delimited(source: str, data: bytes) -> Grid:
    """Cut UTF-8 text, whose lines end in ``\\n``, into cells."""
    data = data if data.endswith(b"\n") else data + b"\n"
    separator = _find_separator(data)
    if separator == " ":
        data = _single_spaced(data)
    if b'"' in data and not _quotes_open_cells(data, separator):
        data = _requote(data, separator)
    widths, lines = _measure_rows(data, separator)
    if b'"' in data and data.count(b'"') % 2:
        raise ValueError(f"{source}, line {lines[-1]}: a quotation mark is never closed.")
    # A row far wider than the rest is an error, and must not set the size of the grid.
    width = min(widths.max(), 2 * widths[:SAMPLE_ROWS].max())
    # polars takes the width from the first line, so it is given a whole one.
    names = separator.join(map(str, range(width))).encode() + b"\n"
    cells = pl.read_csv(
        names + data, separator=separator, infer_schema=False, truncate_ragged_lines=True
    )
    assert len(cells) == len(widths)
    # With bare commas, a cell too many in every row may be a decimal comma. R quotes its names.
    may_have_row_names = separator != "," or data.startswith(b'"')
    return Grid(source, cells, widths, lines[:-1], separator == ";", may_have_row_names)


def _find_separator(data: bytes) -> str:
    """The mark that cuts most lines alike. Spaces count only where no other mark does."""
    start = re.match(rb"(?:.*\n){0,%d}" % SAMPLE_ROWS, data)
    assert start is not None
    unquoted = re.sub(_QUOTED, b'""', start[0]).decode()
    lines = [line for line in unquoted.split("\n") if line.strip()]
    if not lines:
        return ","

    def agreement(mark: str) -> int:
        counts = collections.Counter(line.count(mark) for line in lines if mark in line)
        return max(counts.values(), default=0)

    best = max(_SEPARATORS, key=agreement)
    # A mark in a few lines is just text, in a title or a table of one column.
    if 2 * agreement(best) >= len(lines) or all(best in line for line in lines[-2:]):
        # One word over 0,25 and 0,5 heads a column of decimal commas.
        is_one_column = best not in lines[0] and all(
            re.fullmatch(r"\s*-?\d+(,\d+)?\s*", line) for line in lines[1:]
        )
        return ";" if is_one_column else best
    return " " if _is_spaced([line.removeprefix("# ").split(" ") for line in lines]) else "\t"


def _is_spaced(rows: list[list[str]]) -> bool:
    """Whether spaces set off cells, and not the words of labels such as ``class 1``."""
    rows = [list(filter(None, row)) for row in rows]
    width = collections.Counter(map(len, rows[::-1])).most_common(1)[0][0]
    full = [row for row in rows if len(row) == width]
    if width < 2 or 2 * len(full) <= len(rows) - 1:
        return False
    cells = [cell for row in full for cell in row]
    if any(re.fullmatch(r'""|[+-]?\d*\.\d+([eE][+-]?\d+)?', cell) for cell in cells):
        return True
    has_ids = len({row[0] for row in full}) == len(full) and any(map(str.isdigit, cells))
    is_numbers = all(cell.lstrip("-").isdigit() for row in full[1:] for cell in row)
    return len(full) == len(rows) and (has_ids or is_numbers or rows[0][0].lower() == "id")


def _single_spaced(data: bytes) -> bytes:
    """Drop the padding of aligned columns, and the ``# `` that numpy.savetxt puts before names."""
    data = re.sub(rb"\A(?:#.*\n)+", lambda top: top[0].replace(b"# ", b""), data).lstrip(b" ")
    if not any(padding in data for padding in (b"  ", b"\n ", b" \n")):
        return data
    return re.sub(rb"(?m)(%b)|^ +| +$|(?<= ) +" % _QUOTED, rb"\1", data)


def _quotes_open_cells(data: bytes, separator: str) -> bool:
    """Whether every opening quotation mark starts a cell, which is all that polars reads."""
    codes = np.frombuffer(data, np.uint8)
    quotes, edges = np.flatnonzero(codes == _QUOTE), [ord(separator), _NEWLINE, _QUOTE]
    return bool(np.isin(np.r_[codes[quotes[::2] - 1], codes[quotes[1::2] + 1]], edges).all())


def _requote(data: bytes, separator: str) -> bytes:
    """Drop the spaces around quoted cells, and quote a cell with a bare mark: ``5" disk``."""
    mark = re.escape(separator.encode())
    padding = b"" if separator == " " else b" *"
    quoted = rb"%b(%b)%b(?=[%b\n])" % (padding, _QUOTED, padding, mark)
    bare = rb'(?!")[^%b\n"]*"[^%b\n]*' % (mark, mark)
    return re.sub(
        rb"(?<![^%b\n])(?:%b|%b)" % (mark, quoted, bare),
        lambda cell: cell[1] or b'"%b"' % cell[0].replace(b'"', b'""'),
        data,
    )


def _measure_rows(data: bytes, separator: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number of cells, which polars pads unseen; and the lines between the rows."""
    others = bytes(set(range(256)) - {ord(separator), _NEWLINE, _QUOTE})
    marks = np.frombuffer(data.translate(None, others), np.uint8)
    is_newline = marks == _NEWLINE
    lines = np.arange(2, is_newline.sum() + 2)
    if b'"' in data:
        is_outside = (marks != _QUOTE) & ~np.logical_xor.accumulate(marks == _QUOTE)
        lines, is_newline = lines[is_outside[is_newline]], is_newline[is_outside]
    return np.diff(np.flatnonzero(is_newline), prepend=-1), np.r_[1, lines]
