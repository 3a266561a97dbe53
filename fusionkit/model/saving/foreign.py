"""Users' own scikit-learn objects, through skops, which builds only the types listed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fusionkit.errors import ModelFileError, examples
from fusionkit.model.saving.bounds import check_indices

_SPLITTERS = "KFold StratifiedKFold GroupKFold StratifiedGroupKFold LeaveOneGroupOut LeaveOneOut"
# Plain data holders inside common estimators, which skops does not list by itself.
_TRUSTED = [
    "numpy.dtype",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",  # Only because check_indices examines each one.
    *(f"sklearn.model_selection._split.{name}" for name in _SPLITTERS.split()),
]


def dump(value: Any, path: str, trusted: Sequence[str]) -> bytes:
    """Serialise, but only what :func:`restore` would take back."""
    import skops.io
    from skops.io.exceptions import UnsupportedTypeException

    try:
        data = skops.io.dumps(value)
    except (UnsupportedTypeException, TypeError) as error:
        raise ModelFileError(f"{path} can't be saved safely: {error}") from None
    if untrusted := _untrusted_types(data, trusted):
        raise ModelFileError(
            f"{path} can't be saved safely: it holds {examples(untrusted)}. "
            "If you trust these types, list them as trusted= in both save and load."
        )
    return data


def restore(data: bytes, trusted: Sequence[str]) -> Any:
    import skops.io

    if untrusted := _untrusted_types(data, trusted):
        raise ModelFileError(f"it holds {examples(untrusted)}, not listed in trusted=.")
    loaded = skops.io.loads(data, trusted=[*_TRUSTED, *trusted])
    check_indices(loaded)
    return loaded


def _untrusted_types(data: bytes, trusted: Sequence[str]) -> list[str]:
    import skops.io

    return sorted(set(skops.io.get_untrusted_types(data=data)) - {*_TRUSTED, *trusted})
