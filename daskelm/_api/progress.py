"""A progress bar on standard error, or in a notebook."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from daskelm._engine.runner import Runner, current_runner


@contextmanager
def runner_showing(what: str, *, verbose: bool) -> Iterator[Runner]:
    """The current runner. If ``verbose``, work that lasts more than a moment shows a bar."""
    if not verbose:
        yield current_runner()
        return
    from tqdm.auto import tqdm

    # A log file keeps every redraw.
    is_log = not sys.stderr.isatty() and "ipykernel" not in sys.modules
    style = "{desc}: {percentage:3.0f}% |{bar:20}| {n}/{total} tasks, {elapsed}{postfix}"
    if "ipykernel" in sys.modules:
        # A bar of fixed width would be drawn in text as well, beside the widget.
        style = style.replace("|{bar:20}|", "{bar}")
    with tqdm(desc=what, total=1, delay=2, mininterval=5 if is_log else 0.2, miniters=0, bar_format=style) as bar:

        def show(done: int, total: int, stage: str) -> None:
            bar.total = total
            bar.set_postfix_str(stage, refresh=False)
            bar.update(done - bar.n)

        yield current_runner(show)
