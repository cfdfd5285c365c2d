"""Errors, and the wording that their messages share."""

import difflib
import importlib
import inspect
import os
import re
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile
from numbers import Integral
from typing import Any

# Messages are written with the command line's flags. These are the same things in Python.
_READING = (
    "annotation cls-order decimal encoding feature-type format gene-map genes-in header-line id-column keep-summaries "
    "labels labels-id labels-sheet separator sheet strand"
)
_SAME_NAME = (
    "activation class-weight layer min-confidence min-coverage novelty-quantile recipe ridge scale selection sweep top "
    "unassigned checkpoint prevalence sensitivity device clusters description hierarchy rename positive cv"
)
_ARGUMENTS = {flag: f"{flag.replace('-', '_')}=" for flag in f"{_READING} {_SAME_NAME}".split()} | {
    "batch": "batches=",
    "annotation": "annotations=",
    "drop-rare": "drop_rare=True",
    "folds": "n_folds=",
    "genes": "panel=",
    "genes-in": "genes=",
    "group": "groups=",
    "hidden": "n_hidden=",
    "keep": "n_keep=",
    "keep-summaries": "keep_summaries=True",
    "label": "y=",
    "members": "n_members=",
    "memory-limit": "memory_limit=",
    "new-study": "new_study=True",
    "panel": "panel=",
    "updatable": "updatable=True",
    "no-baseline": "baseline=False",
    "no-formula-guard": "formula_guard=False",
    "overwrite": "overwrite=True",
    "permutations": "n_permutations=",
    "profiles": "fit_profiles",
    "prune": "pruning=",
    "repeats": "n_repeats=",
    "seed": "random_state=",
    "wait": "the Dask setting daskelm.wait",
}
_FLAGS = {argument.rstrip("="): f"--{flag}" for flag, argument in _ARGUMENTS.items()} | {"genes": "--genes-in"}
# What takes an option that the failing call may lack. A message can also say so itself: "annotate's --batch".
_OWNERS = {
    **dict.fromkeys(_READING.split(), "open_dataset"),
    **dict.fromkeys(("genes", "hierarchy", "min-coverage", "rename"), "the estimator"),
    "memory-limit": "the cluster",
}
# What is in quotes is the user's text, and stays as it is.
_FLAG = re.compile(
    r"(?<!\w)'[^']*'(?!\w)|(?<![^\s(])(?:(annotate|the estimator)'s )?"
    r"--([a-z]+(?:-[a-z]+)*)(?:=([\w|]+|[.,]))?( is\b)?"
)
_on_command_line = False
_recorded: ContextVar[list[str] | None] = ContextVar("recorded", default=None)
# Control characters, lone surrogates and the marks that reverse the text after them.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def text_of(value: object) -> str:
    """Return a label as it is shown and written."""
    return value.decode("utf-8", "backslashreplace") if isinstance(value, bytes) else str(value)


def printable(value: object) -> str:
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text_of(value))


def speak_of_flags(elsewhere: dict[str, str]) -> None:
    """From now on, messages name flags. ``elsewhere`` gives a command that takes each of those that this one lacks."""
    global _on_command_line, _OWNERS
    _on_command_line, _OWNERS = True, elsewhere


def flag_of(argument: str) -> str:
    """How a message refers to one of Python's arguments."""
    return _FLAGS.get(argument, argument)


def worded(message: str) -> str:
    """The message in the caller's terms: ``--scale=none`` becomes ``--scale none`` or ``scale='none'``.

    An option that belongs to another call or command comes with its owner: ``open_dataset's gene_map=``.
    """

    def reword(match: re.Match[str]) -> str:
        stated, flag, values, verb = match.groups("")
        if flag not in _ARGUMENTS:
            return match[0]
        owner = _OWNERS.get(flag, "" if _on_command_line else stated)
        # An option that begins a message is its subject, and no advice.
        whose = f"{owner}'s " if owner and match.start() else ""
        if _on_command_line:
            return f"{whose}--{flag} {values}".rstrip() + verb
        if verb and not values:
            return whose + _ARGUMENTS[flag].rstrip("=") + verb
        literals = (value if value.isdecimal() else repr(value) for value in values.split("|") if value)
        return whose + _ARGUMENTS[flag] + "|".join(literals) + verb

    return "\n".join(map(printable, _FLAG.sub(reword, message).split("\n")))


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn in the caller's terms, at the line that called into the package."""
    if (recorded := _recorded.get()) is not None:
        recorded.append(redact(message))
    package = os.path.dirname(__file__) + os.sep
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(inspect.currentframe()))
    ours = takewhile(lambda file: file.startswith(package), files)
    warnings.warn(worded(redact(message)), category, stacklevel=1 + sum(1 for _ in ours))


@contextmanager
def recording_warnings() -> Iterator[list[str]]:
    """What this thread passes to `warn` meanwhile, whatever the filters, and not yet `worded`."""
    messages: list[str] = []
    token = _recorded.set(messages)
    try:
        yield messages
    finally:
        _recorded.reset(token)
        if (outer := _recorded.get()) is not None:
            outer += messages


def redact(text: str) -> str:
    """The text without the passwords and signed queries of any URL in it."""
    return re.sub(r"(://[^\s?'\"]*)\?[^\s'\"]*", r"\1", re.sub(r"://[^\s/@:]*:[^\s@]*@|://[^\s/@]*@", "://", text))


class _Worded(Exception):
    def __init__(self, message: str) -> None:
        super().__init__(redact(message))

    # Reworded when it is shown, since a worker does not know who called.
    def __str__(self) -> str:
        return worded(super().__str__())


class DataError(_Worded, ValueError):
    """Input that daskelm cannot use. The message says what was found, where, and the remedy."""

    __module__ = "daskelm"


class ClusterError(_Worded, RuntimeError):
    """A cluster that cannot run the work."""


def listing(items: Iterable[object], most: int = 5) -> str:
    """The first few items, quoted, and how many more there are."""
    items = list(items)
    shown = ", ".join(repr(str(item)) for item in items[:most])
    return (shown or "none") + (f" and {len(items) - most:,} more" if len(items) > most else "")


def suggestion(word: object, choices: Iterable[object]) -> str:
    """A question that offers the nearest choice, or nothing where none is near."""
    by_folded = {str(choice).casefold(): choice for choice in choices}
    near = difflib.get_close_matches(str(word).casefold(), by_folded, n=1, cutoff=0.7)
    return f" Did you mean {by_folded[near[0]]!r}?" if near else ""


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise wrong_argument(name, value, f"one of {listing(choices, 20)}", suggestion(value, choices))


def wrong_argument(name: str, value: object, wanted: str, advice: str = "") -> DataError:
    return DataError(f"{flag_of(name)} is {value!r}; it must be {wanted}.{advice}")


def require_whole(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise wrong_argument(name, value, f"a whole number of at least {least}")


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise DataError(f"{purpose} needs {package}. Install it, or daskelm's {extra!r} extra.") from None


class Unreadable(DataError):
    """``override`` ends the message with advice that holds only for a matrix, such as a flag for reading it."""

    def __init__(self, problem: str, override: str = "") -> None:
        # Unpickling gives only the whole message, and then restores the parts.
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
