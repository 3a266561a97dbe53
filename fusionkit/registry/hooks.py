"""The one hook through which plugins, built-in or not, add their components."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from fusionkit.registry.names import Registrar

hookspec = pluggy.HookspecMarker("fusionkit")
hookimpl = pluggy.HookimplMarker("fusionkit")


@hookspec
def fusionkit_register(registry: Registrar) -> None:
    """Call ``registry.add(kind, name, component)`` once for each component of the plugin."""
