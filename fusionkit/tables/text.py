"""Turn a file into plain lines of text, and a library's complaint into one that names the file."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import re
from collections.abc import Iterator
from pathlib import Path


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
