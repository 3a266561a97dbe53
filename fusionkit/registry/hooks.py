"""The one hook through which plugins, built-in or not, add their components."""

from __future__ import annotations

from typing import Any

import pluggy

hookspec = pluggy.HookspecMarker("fusionkit")
hookimpl = pluggy.HookimplMarker("fusionkit")


@hookspec
def fusionkit_register(registry: Any) -> None:
    """Call ``registry.add(kind, name, component)`` once for each component of the plugin."""
