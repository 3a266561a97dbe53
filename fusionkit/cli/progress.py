"""Show on a terminal what a long command is doing."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

_TICK = 1.0
"""Seconds between updates. A step that ends sooner shows nothing."""


@contextlib.contextmanager
def step(title: str) -> Iterator[None]:
    """The title and a running clock, wiped when the step ends."""
    if not sys.stderr.isatty():
        yield
        return
    from tqdm import tqdm

    done = threading.Event()
    with tqdm(desc=title, bar_format="{desc} [{elapsed}]", leave=False, delay=_TICK) as line:

        def tick() -> None:
            while not done.wait(_TICK):
                line.update()

        (clock := threading.Thread(target=tick, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            clock.join()
