"""The options that say how to read the data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING

import click

from daskelm._cli.labels import label_files, parent_column
from daskelm._cli.options import Options, given, together
from daskelm._cli.output import STANDARD_OUTPUT, UNCHECKED_NAMES

if TYPE_CHECKING:
    from daskelm._api.data.dataset import Dataset
    from daskelm._model.ensemble import Model

reading_options = together(
    click.option(
        "--labels", multiple=True, metavar="FILE", help="Sample annotations, joined by sample id. Repeatable."
    ),
    click.option("--genes-in", type=click.Choice(["rows", "columns"]), help="Where a table's genes are."),
    click.option("--gene-map", metavar="FILE", help="A table that gives the genes other names."),
    click.option("--layer", metavar="NAME", help="X, raw or a layer (X)."),
    click.option("--feature-type", metavar="NAME", help="A 10x type or all; or a modality (Gene Expression)."),
    click.option("--strand", metavar="NAME", help="Of STAR's counts: unstranded, forward or reverse."),
    click.option("--format", metavar="NAME", help="The reader to use."),
    click.option("--sheet", metavar="NAME", help="The workbook's sheet."),
    click.option("--encoding", metavar="NAME", help="The text's encoding."),
    click.option("--separator", metavar="NAME", help="tab, comma, semicolon, pipe or space."),
    click.option("--decimal", metavar="MARK", help="The decimal mark: . or ,"),
    click.option("--header-line", type=click.IntRange(min=0), metavar="N", help="The header's line; 0 for none."),
    click.option("--id-column", metavar="COLUMN", help="The column that names the rows."),
    click.option("--annotation", multiple=True, metavar="COLUMN", help="A column that holds no values. Repeatable."),
    click.option("--keep-summaries", is_flag=True, help="Keep rows and columns such as Total and __no_feature."),
    click.option("--labels-id", metavar="COLUMN", help="The labels file's column of sample ids."),
    click.option("--labels-sheet", metavar="NAME", help="The labels file's sheet."),
    click.option("--cls-order", metavar="NAME", help="A CLS file's classes go by number or by appearance."),
    section="Reading DATA (inferred unless given; `daskelm inspect` shows how)",
)
query_scale_option = click.option(
    "--scale",
    default="auto",
    metavar="NAME",
    help="DATA's: counts, log1p, log2p1, log10p1, intensity or none (detected).",
)


def files_read(options: Options) -> list[str | None]:
    """The files that options name, which no output may overwrite."""
    return [
        *options.get("labels", ()),
        *label_files(options),
        *map(options.get, ("gene_map", "genes", "scheduler_file", "site")),
    ]


def open_data(path: str | Sequence[str], options: Options, model: Model | None = None) -> Dataset:
    from daskelm._api.data.opening import open_with
    from daskelm._data.output_names import require_true_suffix
    from daskelm._data.read_options import Hints, ReadOptions
    from daskelm._files import require_unread

    hints = Hints(
        gene_ids=model.gene_names if model else frozenset(),
        columns=tuple(
            filter(None, [*given(options, ["label", "group", "batch", "clusters"]).values(), parent_column(options)])
        ),
    )
    overrides = given(options, (field.name for field in fields(ReadOptions)))
    overrides |= {"genes": options["genes_in"], "annotations": options["annotation"] or None, "hints": hints}
    dataset = open_with(path, options["labels"], options["gene_map"], ReadOptions(**overrides))
    # Only now is it known which files a folder or a meta file has pulled in.
    context = click.get_current_context()
    for output in given(context.params, ["output", "report_path", "store"]).values():
        if output != "-":
            require_unread(output)
    require_unread(STANDARD_OUTPUT)
    for output, kind in context.meta.get(UNCHECKED_NAMES, ()):
        require_true_suffix(output, kind)
    return dataset


def open_studies(paths: Sequence[str], options: Options) -> Dataset | list[Dataset]:
    """As many labels files as studies go with them in order. Otherwise each file is for all the studies."""
    columns = options["label"] if isinstance(options["label"], list) else [options["label"]] * len(paths)
    if len(columns) != len(paths):
        raise click.UsageError(
            f"--label is given {len(columns)} times for {len(paths)} DATA. Give it once, or once for each."
        )
    if len(paths) == 1:
        return open_data(paths[0], options)
    files = options["labels"]
    labels = [(file,) for file in files] if len(files) == len(paths) else [files] * len(paths)
    return [
        open_data(path, options | {"labels": own, "label": column})
        for path, own, column in zip(paths, labels, columns, strict=True)
    ]
