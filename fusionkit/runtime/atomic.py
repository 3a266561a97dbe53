"""Write a file so that a failure leaves the earlier one intact."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft beside ``path``, which takes its place only if the block succeeds."""
    if (descriptor := _descriptor(path)) is not None:
        with _sending(descriptor, Path(path).name) as draft:
            yield draft
        return
    if os.path.exists(path) and not os.path.isfile(path):
        yield Path(path)  # A pipe or a device can't be replaced.
        return
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such folder", str(Path(path).parent))
    draft = target.with_name(f".draft-{secrets.token_hex(4)}{Path(path).suffix}")
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _descriptor(path: str | os.PathLike[str]) -> int | None:
    """The open file that a path such as ``/dev/stdout`` stands for."""
    name = os.path.abspath(path)
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", name)
    return int(numbered[1]) if numbered else _STREAMS.get(name)


@contextlib.contextmanager
def _sending(descriptor: int, name: str) -> Iterator[Path]:
    """Copy a draft to an open file. Opening it anew would erase what ``>>`` meant to keep."""
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, name)
        yield draft
        sys.stdout.flush()
        with draft.open("rb") as written, open(descriptor, "wb", closefd=False) as stream:
            shutil.copyfileobj(written, stream)
