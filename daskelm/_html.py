"""Small pieces of HTML, in which everything given stays text."""

from collections.abc import Mapping
from html import escape

from daskelm._errors import printable


def as_html(value: object) -> str:
    return escape(printable(value))


def facts_table(facts: Mapping[str, object]) -> str:
    cell = 'style="text-align:left;vertical-align:top"'
    rows = (
        f"<tr><th {cell}>{as_html(name)}</th><td {cell}>{as_html(value)}</td></tr>" for name, value in facts.items()
    )
    return f'<table class="facts">{"".join(rows)}</table>'


def card(title: str, facts: Mapping[str, object], *tables: str) -> str:
    """A notebook's view of an object. The tables are HTML already."""
    # Without these classes a notebook typesets whatever lies between two dollar signs.
    opening = '<div class="tex2jax_ignore mathjax_ignore">'
    return f"{opening}<strong>{as_html(title)}</strong>{facts_table(facts)}{''.join(tables)}</div>"
