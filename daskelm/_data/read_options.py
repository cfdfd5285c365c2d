"""What a reader is told: the user's overrides, and what the caller knows of the data."""

from __future__ import annotations

import io
from dataclasses import dataclass, field

from daskelm._errors import DataError, require_choice

SEPARATORS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " "}
STRANDS = ("unstranded", "forward", "reverse")


@dataclass(frozen=True)
class Hints:
    """What the caller knows that can help to make sense of a table."""

    sample_ids: frozenset[str] = frozenset()
    gene_ids: frozenset[str] = frozenset()
    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class ReadOptions:
    """``open_dataset`` documents these."""

    genes: str | None = None
    format: str | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_line: int | None = None
    id_column: str | None = None
    annotations: tuple[str, ...] | None = None
    keep_summaries: bool = False
    sheet: str | None = None
    layer: str | None = None
    strand: str | None = None
    feature_type: str | None = None
    labels_id: str | None = None
    labels_sheet: str | None = None
    cls_order: str | None = None
    hints: Hints = field(default_factory=Hints)

    def __post_init__(self) -> None:
        for name, choices in {
            "genes": ("rows", "columns"),
            "decimal": (".", ","),
            "strand": STRANDS,
            "cls_order": ("number", "appearance"),
        }.items():
            if getattr(self, name) is not None:
                require_choice(name, getattr(self, name), choices)
        if self.separator is not None and self.separator not in SEPARATORS.values():
            require_choice("separator", self.separator, SEPARATORS)
        if self.header_line is not None and not (isinstance(self.header_line, int) and self.header_line >= 0):
            raise DataError(f"header_line is {self.header_line!r}; it must be a line's number, or 0 for no header.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except (LookupError, TypeError):
            raise DataError(f"encoding is {self.encoding!r}, which is unknown. Try utf-8 or cp1252.") from None
