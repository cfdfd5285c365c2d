"""Whether a table's genes are its rows or its columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from daskelm._data import vocabulary as words
from daskelm._data.contents import UnclearOrientation
from daskelm._data.genes.matching import share_among
from daskelm._data.read_options import Hints
from daskelm._data.sample_ids import share_of_samples
from daskelm._data.tables.header import Table
from daskelm._errors import listing


def orientation(table: Table, text_columns: list[int], hints: Hints) -> str:
    """The first kind of evidence that speaks clearly decides."""
    for reason, for_rows, for_columns in _evidence(table, text_columns, hints):
        if max(for_rows, for_columns) > 1.5 * min(for_rows, for_columns):
            genes_in = "rows" if for_rows > for_columns else "columns"
            table.notes.append(f"Genes are in {genes_in}, going by {reason} (--genes-in).")
            return genes_in
    theirs = f" The labels file's ids ({listing(sorted(hints.sample_ids), 3)}) do not show it." * bool(hints.sample_ids)
    raise UnclearOrientation(
        f"{table.place}: cannot tell whether the genes are the rows ({listing(table.column(0), 3)}) or the columns "
        f"({listing(table.names[1:], 3)}).{theirs} Say so with --genes-in=rows|columns."
    )


def _evidence(table: Table, text_columns: list[int], hints: Hints) -> Iterator[tuple[str, float, float]]:
    """Yield each kind of evidence, with how strongly it speaks for genes in rows and for genes in columns."""
    is_text = {0, *text_columns}
    across = [name for at, name in enumerate(table.names) if at not in is_text]
    down = [table.column(at) for at in sorted(is_text)[:8]]
    down = [ids for ids in down if not words.are_row_numbers(ids)] or down
    headings = [words.heading(name) for name in table.names[:20] + table.names[20:][-20:]]

    def both_ways(share: Callable[[list[str]], float]) -> tuple[float, float]:
        return max(map(share, down)), share(across)

    if hints.sample_ids:
        yield "the labels' sample ids", *both_ways(lambda ids: share_of_samples(ids, hints.sample_ids))[::-1]
    if hints.gene_ids:
        yield "the model's genes", *both_ways(share_among(hints.gene_ids))
    yield "the look of the gene ids", *both_ways(lambda ids: _mostly(words.share_like(words.ACCESSION, ids)))
    yield "the look of the sample ids", *both_ways(lambda ids: _mostly(words.share_like(words.SAMPLE_ID, ids)))[::-1]
    # Samples are named after genes too, such as those that were knocked out.
    has_symbols = any(words.share_like(words.SYMBOL, ids) for ids in down)
    yield "its first heading", has_symbols and bool(words.GENE_ID_HEADING.fullmatch(headings[0])), 0
    yield "well-known gene symbols", *both_ways(_known_symbols)
    yield "the label's name", len({*hints.columns} & {*down[0]}), len({*hints.columns} & {*table.names})
    yield "its headings", any(map(words.GENE_ID_HEADING.fullmatch, headings)), 0
    texts = [words.heading(table.names[at]) for at in text_columns[:20]]
    yield "its headings", any(map(words.GENE_FACT_HEADING.fullmatch, texts)) and "type" not in texts, 0
    yield (
        "a heading for labels",
        any(map(words.is_label_heading, down[0][:5])),
        any(map(words.is_label_heading, table.names[1:20] + table.names[-5:])),
    )
    yield (
        "a column of labels",
        0,
        0 < len(text_columns) < len(across) / 2 and any(_repeats(table.column(at)) for at in text_columns[:20]),
    )
    # Xena writes "sample" above its gene names, so the word alone shows little.
    is_wide = table.is_whole and len(across) > len(table.preview)
    yield (
        "its first heading",
        0,
        headings[0].startswith(("cell", "barcode")) or (headings[0][:6] == "sample" and is_wide),
    )


def _mostly(share: float) -> float:
    return share if share > 0.3 else 0


def _known_symbols(ids: Sequence[str]) -> float:
    share = words.share_like(words.SYMBOL, ids)
    return share if share * len(ids) > 1.5 else 0


def _repeats(cells: list[str]) -> bool:
    return 1 < len(set(cells)) <= len(cells) / 2
