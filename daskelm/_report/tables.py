"""Tables as HTML."""

import pandas as pd

from daskelm._html import as_html

WHOLE = ("samples", "classes", "members", "n_hidden", "n_kept")
HEADINGS = {
    "g_mean": "G-mean",
    "macro_f1": "macro-F1",
    "recall_sd": "recall's s.d.",
    "baseline_balanced_accuracy": "baseline (balanced)",
    "auc": "AUC",
    "brier_score": "Brier score",
    "p_value": "p",
    "p_holm": "p (Holm)",
    "n_hidden": "hidden nodes",
    "n_kept": "kept members",
}


def shown(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its numbers as text."""
    return pd.DataFrame({name: [_cell(name, x) for x in column] for name, column in table.items()}, table.index)


def with_intervals(table: pd.DataFrame, sign: str = "") -> pd.Series:
    """Write each row's estimate and its two limits as one text."""
    cells = [
        "" if pd.isna(x) else f"{x:{sign}.3f} ({low:{sign}.3f} to {high:{sign}.3f})"
        for x, low, high in table.to_numpy()
    ]
    return pd.Series(cells, table.index, object)


def html_table(table: pd.DataFrame) -> str:
    table = table.reset_index(table.index.names[1:])
    names = [table.index.name or "", *table.columns]
    head = "".join(f"<th>{as_html(_heading(name))}</th>" for name in names)
    table = table.rename(index=_heading) if table.index.name == "metric" else table
    rows = (
        f"<tr><th>{as_html(name)}</th>{''.join(f'<td>{as_html(cell)}</td>' for cell in cells)}</tr>"
        for name, *cells in shown(table).itertuples(name=None)
    )
    return f'<table class="numbers"><thead><tr>{head}</tr></thead><tbody>{"".join(rows)}</tbody></table>'


def _heading(name: str) -> str:
    return HEADINGS.get(name, name.replace("_", " "))


def _cell(column: str, value: str | float) -> str:
    if isinstance(value, str):
        return value
    if pd.isna(value):
        return ""
    if column.startswith("p_") and value < 0.001:
        return "<0.001"
    if column == "samples" and value % 1:
        return f"{value:,.1f}"
    return f"{value:,.0f}" if column in WHOLE or isinstance(value, int) else f"{value:.3f}"
