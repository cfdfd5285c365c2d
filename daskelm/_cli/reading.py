"""The options that say how to read the data."""

from __future__ import annotations

from collections.abc import Sequence
from inspect import signature

import click

import daskelm
from daskelm._cli.labels import parent_column
from daskelm._cli.options import SHARE, Options, given, together
from daskelm._cli.output import check_outputs_again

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
query_options = together(
    click.option(
        "--scale",
        default="auto",
        metavar="NAME",
        help="DATA's: counts, log1p, log2p1, log10p1, intensity or none (detected).",
    ),
    click.option(
        "--min-coverage",
        type=SHARE,
        metavar="SHARE",
        help="The share of the genes' importance that DATA must have (enough to tell classes apart).",
    ),
)


def open_model(path: str, options: Options) -> daskelm.ELMEnsembleClassifier:
    return daskelm.load_model(path).set_params(**given(options, ["min_coverage", "device"]), verbose=True)


def open_data(
    path: str | Sequence[str], options: Options, model: daskelm.ELMEnsembleClassifier | list[str] | None = None
) -> daskelm.Dataset:
    columns = filter(None, [*map(options.get, ("label", "group", "batch", "clusters", "cv")), parent_column(options)])
    arguments = given(options, signature(daskelm.open_dataset).parameters)
    arguments |= {"genes": options["genes_in"], "annotations": options["annotation"] or None}
    dataset = daskelm.open_dataset(path, **arguments, sample_columns=list(columns), known_genes=model or ())
    check_outputs_again()
    return dataset


def open_studies(
    paths: Sequence[str], options: Options, model: daskelm.ELMEnsembleClassifier | None = None
) -> daskelm.Dataset | list[daskelm.Dataset]:
    """As many labels files as studies go with them in order. Otherwise each file is for all the studies."""
    columns = label if isinstance(label := options.get("label"), list) else [label] * len(paths)
    if len(columns) != len(paths):
        raise click.UsageError(
            f"--label is given {len(columns)} times for {len(paths)} DATA. Give it once, or once for each."
        )
    if len(paths) == 1:
        return open_data(paths[0], options, model)
    files = options["labels"]
    labels = [(file,) for file in files] if len(files) == len(paths) else [files] * len(paths)
    return [
        open_data(path, options | {"labels": own, "label": column}, model)
        for path, own, column in zip(paths, labels, columns, strict=True)
    ]
