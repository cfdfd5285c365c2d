"""Messages about the files that stand beside a matrix: its labels, a gene map, a list of genes or of labels."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from daskelm._errors import DataError, redact


class Unreadable(DataError):
    """``override`` ends the message with advice that holds only for a matrix, such as a flag for reading it."""

    def __init__(self, problem: str, override: str) -> None:
        super().__init__(problem + override)
        self.problem, self.override = problem, override


@contextmanager
def reading_side_file(role: str, sheet_flag: str = "") -> Iterator[None]:
    """Say which file a fault is in, and advise no flag that would act on the matrix instead."""
    try:
        yield
    except Unreadable as error:
        override = error.override.replace("--sheet", sheet_flag) if sheet_flag and "--sheet" in error.override else ""
        raise DataError(f"The {role}: {error.problem}{override}") from None
    except DataError as error:
        raise DataError(f"The {role}: {error.args[0]}") from None


def side_name(role: str, location: str) -> str:
    """Name a file in a message. Its folder is left out, since a model keeps the warnings of its training."""
    return f"the {role} {os.path.basename(redact(location))}"
