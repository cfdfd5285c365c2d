"""Tables as HTML."""

from __future__ import annotations

import pandas as pd

from daskelm._html import as_html

WHOLE = ("samples", "members", "n_hidden", "n_kept", "called", "unlike_training", "low_confidence", "empty_sample")
HEADINGS = {
    "g_mean": "G-mean",
    "macro_f1": "macro-F1",
    "recall_sd": "recall's s.d.",
    "baseline_balanced_accuracy": "baseline (balanced)",
    "p_value": "p",
    "p_holm": "p (Holm)",
    "n_hidden": "hidden nodes",
    "n_kept": "kept members",
}


def shown(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its numbers as text."""
    return pd.DataFrame({name: [_cell(name, x) for x in column] for name, column in table.items()}, table.index)


def html_table(table: pd.DataFrame) -> str:
    names = [table.index.name or "", *table.columns]
    head = "".join(f"<th>{as_html(HEADINGS.get(name, name.replace('_', ' ')))}</th>" for name in names)
    rows = (
        f"<tr><th>{as_html(name)}</th>{''.join(f'<td>{as_html(cell)}</td>' for cell in cells)}</tr>"
        for name, *cells in shown(table).itertuples(name=None)
    )
    return f'<table class="numbers"><thead><tr>{head}</tr></thead><tbody>{"".join(rows)}</tbody></table>'


def _cell(column: str, value: str | float) -> str:
    if isinstance(value, str):
        return value
    if pd.isna(value):
        return ""
    if column.startswith("p_") and value < 0.001:
        return "<0.001"
    return f"{value:,.0f}" if column in WHOLE else f"{value:.3f}"
