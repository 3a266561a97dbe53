"""The two ways to pool views. Both modules offer the same functions."""

from __future__ import annotations

from typing import Any

import fusionkit as fk
from fusionkit_plugins.pooling import adding, averaging

_RULES = {"logarithmic": adding, "linear": averaging}


def pooling_rule(task: fk.Task) -> Any:
    """The opinion pool that the task names in its defaults."""
    return _RULES[task.defaults.get("pooling", "linear")]
