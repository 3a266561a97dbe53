"""Write a file so that a failure leaves the earlier one intact."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft beside ``path``, which takes its place only if the block succeeds."""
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
