"""Refuse a job that cannot fit, before it allocates."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from fusionkit.errors import TooLargeError

_ALWAYS_FITS = 100e6  # For fewer bytes, asking the system is not worth its time.


def require_memory(n_bytes: float, job: str, advice: str) -> None:
    """Raise :class:`TooLargeError` unless ``n_bytes`` more can be had.

    The message names the ``job``, and ends with the ``advice``.
    """
    if n_bytes > _ALWAYS_FITS and n_bytes > (free := free_memory()):
        raise TooLargeError(
            f"{job} needs about {n_bytes / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. {advice}"
        )


def free_memory() -> float:
    """The bytes left under the tightest of the machine's, container's and process's limits."""
    free = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for resource, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                free.append(limit - taken)
        free += [limit - (used.rss - used.shared) for limit in memory_limits()]
    return max(0, min(free))


def memory_limits(root: Path = Path("/")) -> Iterator[int]:
    """In bytes, the limits of this process's cgroup and its ancestors, as in Docker or Slurm."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # Version 2 has one tree for all controllers.
            mount, name = root / "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            mount, name = root / "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        # A container may have its own group mounted as the top, which is the last ancestor.
        group = PurePosixPath(path).relative_to("/")
        for folder in (group, *group.parents):
            if (text := _read(mount / folder / name).strip()).isdigit():
                yield int(text)


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8", "surrogateescape")
    except OSError:
        return ""
