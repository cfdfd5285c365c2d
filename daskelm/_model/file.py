"""The model file: a zip of one JSON document and NumPy arrays. docs/formats.md specifies it."""

from typing import Any

import numpy as np

from daskelm._core.arrays import Array
from daskelm._core.recipes import ALIGNERS
from daskelm._errors import DataError
from daskelm._files import Location, open_binary, replacing, resolve
from daskelm._model.archive import DAMAGE, DOCUMENT, read_archive, write_archive
from daskelm._model.ensemble import Model
from daskelm._model.migrations import FORMAT_VERSION, migrated
from daskelm._model.schema import from_document, to_document

FORMAT = "daskelm-model"
LONGEST_CLASS_BYTES = 2**20


def save_model(model: Model, location: Location) -> None:
    document = {"format": FORMAT, "format_version": FORMAT_VERSION} | to_document(model)
    document["classes"] = {"dtype": _class_type(model.classes), "values": model.classes.tolist()}
    with replacing(location, "model") as file:
        write_archive(file, document)


def read_model(location: Location) -> Model:
    location = resolve(location)
    with open_binary(location, kind="model") as file:
        try:
            return _model_of(read_archive(file, lambda document: _check_format(document, location)))
        except DataError:
            raise
        except DAMAGE as error:
            raise DataError(
                f"{location} is cut short, damaged or not a daskelm model ({error}). Copy it again, or train it again."
            ) from None


def is_model_file(path: Location) -> bool:
    """Say whether a file is a model, from its first bytes. A model that was cut short is still taken for one."""
    try:
        with open_binary(resolve(path), kind="model") as file:
            head = file.read(30 + len(DOCUMENT))
    except DataError:
        return False
    return head.startswith(b"PK") and head.endswith(DOCUMENT.encode())


def _class_type(classes: Array) -> str:
    if classes.dtype.kind in "mM":
        raise DataError("Dates cannot be saved as classes. Convert the labels to text, and fit again.")
    if not isinstance(label := classes.tolist()[0], str | bytes | int | float):
        raise DataError(
            f"Labels of the type {type(label).__name__} cannot be saved. Convert them to text, and fit again."
        )
    return classes.dtype.str if classes.dtype.kind in "biufSU" else "object"


def _check_format(document: dict[str, Any], location: str) -> None:
    if document["format"] != FORMAT:
        raise ValueError(f"its format is {document['format']!r}")
    if document["format_version"] > FORMAT_VERSION:
        raise DataError(
            f"{location} has model format version {document['format_version']}, and this daskelm reads up to version "
            f"{FORMAT_VERSION}. Upgrade daskelm."
        )


def _model_of(document: dict[str, Any]) -> Model:
    document = migrated(document)
    if np.dtype(document["classes"]["dtype"]).itemsize > LONGEST_CLASS_BYTES:
        raise ValueError(f"it declares classes of the type {document['classes']['dtype']}")
    classes = np.array(document["classes"]["values"], document["classes"]["dtype"])
    model = from_document(Model, document | {"classes": classes})
    if any(len(pair) != 2 for pair in model.hierarchy):
        raise ValueError("its hierarchy is not pairs of names")
    if model.ensemble.aligner_name not in ALIGNERS:
        raise ValueError(f"its aligner is {model.ensemble.aligner_name!r}")
    if model.n_genes != len(model.ensemble.scale.fill):
        raise ValueError(f"it declares {model.n_genes:,} genes, and has {len(model.ensemble.scale.fill):,}")
    return model
