"""Commands that judge a model: cv, validate, explain and report; and match, which judges labels."""

from __future__ import annotations

import json
from typing import Any

import click

import daskelm
from daskelm._cli import options as shared
from daskelm._cli.clusters import check_device, cluster, cluster_options
from daskelm._cli.labels import added_label_parameters
from daskelm._cli.options import POSITIVE, Command, Options, estimator, given, query_arguments, together
from daskelm._cli.output import check_outputs, guard_option, output_option
from daskelm._cli.reading import open_model, open_studies, query_options, reading_options

evidence_options = together(
    click.option(
        "--permutations",
        "n_permutations",
        type=click.IntRange(min=0),
        default=0,
        metavar="N",
        help="Test the score against so many permutations of the labels.",
    ),
    click.option("--positive", metavar="CLASS", help="Of two classes, the one that sensitivity is of (the second)."),
    click.option("--json", "as_json", is_flag=True, help="Print JSON."),
    click.option("--report", "report_path", metavar="FILE.html", help="Also write a report with figures."),
    click.option("-o", "--output", metavar="FILE", help="Also write each sample's label and probabilities."),
    guard_option,
)


def _numbers(_: Any, __: Any, text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(number) for number in text.split(",")]
    except ValueError:
        raise click.BadParameter("give whole numbers with commas between, such as 10,20,50.") from None


@click.command(cls=Command)
@click.argument("data", nargs=-1, required=True)
@reading_options
@shared.training_options
@click.option("--folds", "n_folds", type=click.IntRange(min=2), default=5, metavar="N", help="The number of folds (5).")
@click.option("--repeats", "n_repeats", type=POSITIVE, metavar="N", help="Draws of folds (3, or 1 over 2,000 samples).")
@click.option("--cv", metavar="COLUMN", help="Take each sample's fold from this column.")
@click.option("--baseline/--no-baseline", default=True, help="Score a logistic regression on the same folds.")
@click.option("--compare", is_flag=True, help="Also score the discriminant, one member and every pruning rule.")
@click.option("--sweep", metavar="N,N,...", callback=_numbers, help="Score these hidden sizes with every kept size.")
@evidence_options
@cluster_options
def cv(data: tuple[str, ...], **options: Any) -> None:
    """Cross-validate on DATA, with everything fitted inside each fold. Several studies are left out in turn."""
    _check_outputs(options)
    check_device(options)
    model, dataset = estimator(options), open_studies(data, options)
    design = given(
        options, ["n_folds", "n_repeats", "cv", "baseline", "compare", "sweep", "n_permutations", "positive"]
    )
    with cluster(options):
        columns = options["label"], options["group"]
        result = daskelm.cross_validate(model, dataset, *columns, batches=options["batch"], **design)
    _show(result, options)


@click.command(cls=Command)
@click.argument("model_path", metavar="MODEL")
@click.argument("data", nargs=-1, required=True)
@shared.label_option
@click.option("--group", metavar="COLUMN", help="Samples that share this (a patient, say) are resampled together.")
@shared.rename_option
@reading_options
@query_options
@shared.alignment_options
@evidence_options
@cluster_options
def validate(model_path: str, data: tuple[str, ...], **options: Any) -> None:
    """Score MODEL on DATA: one or several labelled data sets that it has not seen."""
    _check_outputs(options)
    model = open_model(model_path, options)
    model.set_params(**added_label_parameters(model, options))
    dataset, design = open_studies(data, options, model), given(options, ["n_permutations", "positive"])
    with cluster(options):
        result = model.validate(dataset, options["label"], options["group"], **query_arguments(options), **design)
    _show(result, options)


def _check_outputs(options: Options) -> None:
    if options["output"] == "-":
        raise click.UsageError("The scores go to standard output. Give --output a file.")
    check_outputs(report=options["report_path"], table=options["output"])


def _show(result: daskelm.Evaluation, options: Options) -> None:
    click.echo(json.dumps(result.summary(), indent=2) if options["as_json"] else result)
    if options["output"] is not None:
        result.write_predictions(options["output"], formula_guard=not options["no_formula_guard"])
    if options["report_path"] is not None:
        result.report(options["report_path"])


@click.command(cls=Command)
@click.argument("model_path", metavar="MODEL")
@click.argument("data", nargs=-1)
@click.option("--top", type=POSITIVE, default=20, metavar="N", help="Genes for each class or sample (20).")
@output_option
@reading_options
@query_options
@shared.alignment_options
@cluster_options
def explain(model_path: str, data: tuple[str, ...], top: int, output: str, **options: Any) -> None:
    """List the genes that drive each class, or those behind the label of each sample of DATA."""
    check_outputs(table=output)
    model, arguments = open_model(model_path, options), query_arguments(options)
    samples, guard = open_studies(data, options, model) if data else None, not options["no_formula_guard"]
    model.explain_to(output, top, samples=samples, formula_guard=guard, cluster=cluster(options), **arguments)


@click.command(cls=Command)
@click.argument("model_path", metavar="MODEL")
@click.option("-o", "--output", required=True, metavar="FILE.html", help="The report to write.")
def report(model_path: str, output: str) -> None:
    """Write one self-contained HTML file about a model."""
    check_outputs(report=output)
    daskelm.load_model(model_path).report(output)


@click.command(cls=Command)
@click.argument("data", nargs=-1, required=True)
@shared.label_option
@click.option("--scale", metavar="NAME", help="counts, log1p, log2p1, log10p1, intensity or none (detected).")
@shared.seed_option
@output_option
@reading_options
@cluster_options
def match(data: tuple[str, ...], output: str, **options: Any) -> None:
    """Show which labels of each DATA are which of an earlier one, as a table to edit and give to --rename."""
    check_outputs(table=output)
    studies, guard = open_studies(data, options), not options["no_formula_guard"]
    settings = given(options, ["scale", "random_state"])
    with cluster(options):
        daskelm.match_labels(studies, options["label"], output=output, formula_guard=guard, **settings)
