"""Time two sides in turns, and watch their memory."""

from __future__ import annotations

import contextlib
import statistics
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import psutil

from benchmarks import tables


@dataclass
class Side:
    """The first call warms up and is watched for memory. The time is the later ones' median."""

    work: Callable[[], Any]
    times: list[float] = field(default_factory=list)

    def warm_up(self) -> None:
        done, process, self.peak = threading.Event(), psutil.Process(), 0

        def watch() -> None:
            while True:
                with contextlib.suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    self.peak = max(self.peak, sum(p.memory_info().rss for p in family))
                if done.wait(0.01):
                    return

        (watcher := threading.Thread(target=watch)).start()
        try:
            self.result = self.work()
        finally:
            done.set()
            watcher.join()

    def time(self) -> None:
        time.sleep(0.2)  # The other side's idle threads spin for a while.
        start, n_calls = time.perf_counter(), 0
        while not n_calls or time.perf_counter() - start < 0.2:
            self.work()
            n_calls += 1
        self.times.append((time.perf_counter() - start) / n_calls)

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    @property
    def cells(self) -> list[str]:
        return [duration(self.seconds), f"{self.peak / 1e9:.2f} GB"]


def race(*works: Callable[[], Any], rounds: int = 5) -> list[Side]:
    sides = [Side(work) for work in works]
    for side in sides:
        side.warm_up()
    for _ in range(rounds):
        for side in sides:
            side.time()
    return sides


def report(work: str, ours: Side, peer: Side | None = None, *, note: str = "") -> None:
    theirs = [*peer.cells, f"{peer.seconds / ours.seconds:.3g}×"] if peer else ["", "", ""]
    tables.row(work, *ours.cells, *theirs, note)


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"
