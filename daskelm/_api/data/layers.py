"""The matrices of an AnnData object, under the names that they have in its file."""

from __future__ import annotations

from typing import Any

from daskelm._errors import DataError, require_choice
from daskelm._files import reading


def layer_of(data: Any, layer: str | None) -> tuple[Any, str | None]:
    """Return the object that has the layer's ``X`` and ``var``; or the AnnData, and the layer's key in ``layers``."""
    own = {"X": data} | ({} if data.raw is None else {"raw": data.raw})
    keys = {f"layers/{key}" if key in own else key: key for key in data.layers if key is not None}
    if layer is not None:
        require_choice("layer", layer, [*own, *keys])
    return (data, keys[layer]) if layer in keys else (own[layer or "X"], None)


def values_of(data: Any, layer: str | None) -> Any:
    holder, key = layer_of(data, layer)
    # anndata opens a backing file again that has been closed.
    with reading(str(data.filename or "the AnnData")):
        try:
            values = holder.X if key is None else data.layers[key]
        except KeyError:  # a backing file has none
            values = None
    if values is None:
        raise DataError("The AnnData has no X. Set X to the values to use, or name a layer (--layer).")
    return values
