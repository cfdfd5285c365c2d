"""Commands that judge a model: cv, validate, explain and report."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import click

from daskelm._cli.clusters import check_device, cluster, cluster_options
from daskelm._cli.labels import added_label_parameters
from daskelm._cli.options import (
    POSITIVE,
    SHARE,
    Command,
    Options,
    alignment_options,
    estimator,
    given,
    rename_option,
    together,
    training_options,
)
from daskelm._cli.output import check_file, check_report, output_option, table_output
from daskelm._cli.reading import files_read, open_data, open_studies, query_scale_option, reading_options

if TYPE_CHECKING:
    from daskelm._api.validation.result import Evaluation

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
    click.option("--no-formula-guard", is_flag=True, help="Put no apostrophe before text such as =SUM(1)."),
)


def _numbers(_: Any, __: Any, text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(number) for number in text.split(",")]
    except ValueError:
        raise click.BadParameter("give whole numbers with commas between, such as 10,20,50.") from None


@click.command(cls=Command)
@click.argument("data", nargs=-1, required=True)
@reading_options
@training_options
@click.option("--folds", "n_folds", type=click.IntRange(min=2), default=5, metavar="N", help="(5)")
@click.option("--repeats", "n_repeats", type=POSITIVE, metavar="N", help="(3 up to 2,000 samples, else 1)")
@click.option("--baseline/--no-baseline", default=True, help="Score a logistic regression on the same folds.")
@click.option("--compare", is_flag=True, help="Also score one ELM, the whole vote and every pruning rule.")
@click.option("--sweep", metavar="N,N,...", callback=_numbers, help="Score these hidden sizes with every kept size.")
@evidence_options
@cluster_options
def cv(data: tuple[str, ...], **options: Any) -> None:
    """Cross-validate on DATA, with everything fitted inside each fold. Several studies are left out in turn."""
    from daskelm._api.validation.folds import cross_validate

    _check_outputs(options, inputs := [*data, *files_read(options)])
    check_device(options)
    model, dataset = estimator(options), open_studies(data, options)
    design = {
        name: options[name]
        for name in ("n_folds", "n_repeats", "baseline", "compare", "sweep", "n_permutations", "positive")
    }
    with cluster(options):
        result = cross_validate(model, dataset, options["label"], options["group"], batches=options["batch"], **design)
    _show(result, options, inputs)


@click.command(cls=Command)
@click.argument("model_path", metavar="MODEL")
@click.argument("data")
@click.option("--label", required=True, metavar="COLUMN", help="The sample column that holds the true classes.")
@click.option("--group", metavar="COLUMN", help="Samples that share this (a patient, say) are resampled together.")
@rename_option
@reading_options
@query_scale_option
@alignment_options
@click.option("--min-coverage", type=SHARE, metavar="SHARE", help="Of the genes' importance that DATA must have (0.1).")
@evidence_options
@cluster_options
def validate(model_path: str, data: str, **options: Any) -> None:
    """Score MODEL on DATA, a labelled data set that it has not seen."""
    from daskelm._api.estimator import load_model, model_of

    _check_outputs(options, inputs := [model_path, data, *files_read(options)])
    model = load_model(model_path).set_params(**given(options, ["min_coverage"]), verbose=True)
    model.set_params(**added_label_parameters(model, options))
    dataset, batches = open_data(data, options, model_of(model)), options["batch"] == "" or options["batch"]
    design = {name: options[name] for name in ("scale", "prevalence", "n_permutations", "positive")}
    with cluster(options):
        result = model.validate(dataset, options["label"], options["group"], batches=batches, **design)
    _show(result, options, inputs)


def _check_outputs(options: Options, inputs: list[str | None]) -> None:
    from daskelm._files import resolve

    output, report_path = options["output"], options["report_path"]
    if output == "-":
        raise click.UsageError("The scores go to standard output. Give --output a file.")
    if report_path is not None:
        check_report(report_path, inputs)
    if output is not None:
        check_file(output, "table", inputs)
        if report_path is not None and resolve(output) == resolve(report_path):
            raise click.UsageError("--report and --output name the same file. Give each its own.")


def _show(result: Evaluation, options: Options, inputs: list[str | None]) -> None:
    from daskelm._api.validation.result import predictions_with_probabilities, summarise_validation

    click.echo(json.dumps(summarise_validation(result), indent=2) if options["as_json"] else repr(result))
    if options["output"] is not None:
        with table_output(options, inputs) as write:
            write(predictions_with_probabilities(result))
    if options["report_path"] is not None:
        result.report(options["report_path"])


@click.command(cls=Command)
@click.argument("model_path", metavar="MODEL")
@click.argument("data", required=False)
@click.option("--top", type=POSITIVE, default=20, metavar="N", help="Genes for each class or sample (20).")
@output_option
@reading_options
@query_scale_option
@cluster_options
def explain(model_path: str, data: str | None, top: int, **options: Any) -> None:
    """List the genes that drive each class, or those behind the label of each sample of DATA."""
    from daskelm._api.describing.explaining import explanation, sample_explanations
    from daskelm._api.querying.preparing import prepare_query
    from daskelm._model.file import read_model

    with table_output(options, [model_path, *([data, *files_read(options)] if data else [])]) as write:
        model = read_model(model_path)
        if data is None:
            write(explanation(model, top).set_index("label"))
            return
        least = model.settings.min_coverage
        query = prepare_query(model, open_data(data, options, model), options["scale"], min_coverage=least)
        with cluster(options):
            for table in sample_explanations(model, query, top, verbose=True):
                write(table.set_index("sample"))


@click.command(cls=Command)
@click.argument("model_path", metavar="MODEL")
@click.option("-o", "--output", required=True, metavar="FILE.html", help="The report to write.")
def report(model_path: str, output: str) -> None:
    """Write one self-contained HTML file about a model."""
    from daskelm._api.estimator import load_model

    check_report(output, [model_path])
    load_model(model_path).report(output)
