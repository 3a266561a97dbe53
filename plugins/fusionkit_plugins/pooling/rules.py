"""The two ways to pool views. Both modules offer the same functions."""

from __future__ import annotations

from typing import Any

import fusionkit as fk
from fusionkit_plugins.pooling import adding, averaging


def rules_for(task: fk.Task) -> Any:
    return averaging if task.averages_views else adding
