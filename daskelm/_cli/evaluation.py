"""Commands that judge a model: cv, explain and report."""

from __future__ import annotations

import json
from typing import Any

import click

from daskelm._cli.clusters import cluster, cluster_options
from daskelm._cli.options import POSITIVE, Command, estimator, training_options
from daskelm._cli.output import check_report, output_option, table_output
from daskelm._cli.reading import files_read, open_studies, reading_options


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
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--report", "report_path", metavar="FILE.html", help="Also write a report with figures.")
@cluster_options
def cv(data: tuple[str, ...], as_json: bool, report_path: str | None, **options: Any) -> None:
    """Cross-validate on DATA, with everything fitted inside each fold. Several studies are left out in turn."""
    from daskelm._api.validation.folds import cross_validate
    from daskelm._api.validation.result import summarise_validation

    if report_path is not None:
        check_report(report_path, [*data, *files_read(options)])
    model, dataset = estimator(options), open_studies(data, options)
    design = {name: options[name] for name in ("n_folds", "n_repeats", "baseline", "compare", "sweep")}
    with cluster(options):
        result = cross_validate(model, dataset, options["label"], options["group"], batches=options["batch"], **design)
    click.echo(json.dumps(summarise_validation(result), indent=2) if as_json else repr(result))
    if report_path is not None:
        result.report(report_path)


@click.command(cls=Command)
@click.argument("model_path", metavar="MODEL")
@click.option("--top", type=POSITIVE, default=20, metavar="N", help="Genes for each class (20).")
@output_option
def explain(model_path: str, top: int, **options: Any) -> None:
    """List the genes that drive each class, with signed weights and their stability."""
    from daskelm._api.estimator import load_model

    with table_output(options, [model_path]) as write:
        write(load_model(model_path).explain(top).set_index("label"))


@click.command(cls=Command)
@click.argument("model_path", metavar="MODEL")
@click.option("-o", "--output", required=True, metavar="FILE.html", help="The report to write.")
def report(model_path: str, output: str) -> None:
    """Write one self-contained HTML file about a model."""
    from daskelm._api.estimator import load_model

    check_report(output, [model_path])
    load_model(model_path).report(output)
