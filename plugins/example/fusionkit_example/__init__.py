"""An example plugin. Each class is imported when it is first used."""

from __future__ import annotations

import fusionkit as fk


@fk.hookimpl
def fusionkit_register(registry: fk.Registrar) -> None:
    registry.add("loss", "hinge", f"{__name__}.hinge:Hinge", "A hinge around fixed thresholds")
    registry.add("strategy", "trimmed-mean", f"{__name__}.trimmed:TrimmedMean", "A robust mean")
