"""Online aggregation, set for quantile forecasts."""

from __future__ import annotations

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.weighters.online import Online
from fusionkit_plugins.weighters.online.quantiles import Refinement

_positive = attrs.validators.gt(0.0)


@fk.component
class OnlineQuantiles(Online):
    """``online`` with tight clipping, a short memory and no corrections.

    One weight serves all levels. The pinball loss rewards robustness more than the squared error
    does, and forecasters of quantiles change their models often. A view whose own loss has been far
    below the mixture's takes over, under a looser clip. One learned factor sets the width.

    Parameters
    ----------
    rate, category_rate, half_life, clip, slack, corrections, loss
        As in ``online``.
    """

    tasks = ("quantiles",)

    rate: float = attrs.field(default=0.5, validator=_positive)
    category_rate: float = attrs.field(default=0.25, validator=attrs.validators.ge(0.0))
    half_life: float = attrs.field(default=15.0, validator=_positive)
    clip: float = attrs.field(default=0.6, validator=_positive)
    corrections: tuple[float, ...] = attrs.field(
        default=(), validator=attrs.validators.deep_iterable(_positive)
    )
    slack: float = attrs.field(default=4.0, validator=attrs.validators.ge(0.0))

    def _refinement(self, X: fk.Views, y: fk.Labels) -> Refinement:
        return Refinement.blank(np.sort(y.classes), len(X.names), self.half_life)
