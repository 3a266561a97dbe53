"""The memory limits that Linux's control groups put on this process, as in Docker or Slurm."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def memory_limits(root: Path = Path("/")) -> Iterator[int]:
    """In bytes, the limit of this process's group and of each ancestor that has one."""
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
