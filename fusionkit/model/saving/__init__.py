"""Models on disk: an ``.npz`` archive of arrays, with a JSON manifest among them."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusionkit.errors import ModelFileError, PluginError
from fusionkit.model.saving.codec import Decoder, Encoder
from fusionkit.runtime.atomic import replacing
from fusionkit.version import __version__

FORMAT = 3


def save(model: Any, path: str | os.PathLike[str], *, trusted: Sequence[str] = ()) -> None:
    """Write ``model``, an estimator or a component, to ``path``, atomically.

    Components are stored by their registered names, and scikit-learn estimators through skops.
    ``trusted`` names further types for skops to accept; :func:`load` then needs the same list.
    """
    encoder = Encoder(trusted)
    tree = encoder.encode(model, "model")
    manifest = json.dumps({"format": FORMAT, "version": __version__, "model": tree})
    arrays: dict[str, Any] = encoder.arrays | {"manifest": np.frombuffer(manifest.encode(), "u1")}
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


def load(path: str | os.PathLike[str], *, trusted: Sequence[str] = ()) -> Any:
    """Read what :func:`save` wrote to ``path``. No code from the file is ever run.

    ``trusted`` is the list of further types that :func:`save` was given.
    """
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                manifest = json.loads(archive["manifest"].tobytes())
                if manifest["format"] > FORMAT:
                    raise ModelFileError(
                        f"it has format {manifest['format']}, which is newer than this fusionkit's "
                        f"format {FORMAT}. Upgrade fusionkit."
                    )
                return Decoder(archive, trusted, manifest["format"]).decode(manifest["model"])
        except (ModelFileError, PluginError) as error:
            raise type(error)(f"Can't open {path}: {error}") from error.__cause__
        except MemoryError:
            raise
        except Exception as error:  # Damage can surface from zip, numpy, JSON or a validator.
            raise ModelFileError(f"{path} is damaged, or not a fusionkit model.") from error
