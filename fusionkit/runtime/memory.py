"""Refuse a job that cannot fit, before it allocates."""

from __future__ import annotations

import sys

import psutil

from fusionkit.errors import TooLargeError
from fusionkit.runtime.cgroups import memory_limits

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
