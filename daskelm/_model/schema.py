"""Between a model's records and its file's document. The records' fields and annotations are the schema.

docs/formats.md specifies it. Changing a saved field takes a new version, with its migration.
"""

from contextlib import suppress
from dataclasses import fields, is_dataclass
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from daskelm._core.arrays import UNSAVED


def schema_of(record: Any) -> dict[str, Any]:
    """Return the type of each saved field."""
    hints = get_type_hints(record, include_extras=True)
    return {field.name: hints[field.name] for field in fields(record) if field.metadata != UNSAVED}


def to_document(value: Any) -> Any:
    if is_dataclass(value):
        return {name: to_document(getattr(value, name)) for name in schema_of(type(value))}
    return list(map(to_document, value)) if isinstance(value, list) else value


def from_document(kind: Any, value: Any, key: str = "document") -> Any:
    """Build a value of this type, or raise a ValueError. Keys that the schema lacks are ignored."""
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, UnionType):
        for option in parts[:-1]:
            with suppress(ValueError):
                return from_document(option, value, key)
        return from_document(parts[-1], value, key)
    if is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        return kind(**{name: from_document(hint, value[name], name) for name, hint in schema_of(kind).items()})
    if origin is list and isinstance(value, list):
        return [from_document(parts[0], item, key) for item in value]
    if origin is dict and isinstance(value, dict):
        return {name: from_document(parts[1], item, key) for name, item in value.items()}
    if origin is Annotated and isinstance(value, np.ndarray) and value.ndim == parts[1]:
        return value
    if kind is Any or type(value) is kind or (kind is float and type(value) is int):
        return value
    raise ValueError(f"its {key!r} is of another type than the format's")
