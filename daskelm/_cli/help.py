"""Help that lists a command's own options first, and the shared ones under headings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import click

_SECTIONS: dict[click.Parameter, str] = {}


def together(*decorators: Callable[[Any], Any], section: str = "Options") -> Callable[[Any], Any]:
    """Several options as one decorator."""

    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
            _SECTIONS[command.__click_params__[-1]] = section
        return command

    return apply


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list, Options=[])
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                sections[_SECTIONS.get(parameter, "Options")].append(record)
        for title in sorted(sections, key=lambda title: title.startswith("Reading")):
            with formatter.section(title):
                formatter.write_dl(sections[title])
