"""Commands that make and use models: train, update, adapt and predict."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import click

import daskelm
from daskelm._cli import options as shared
from daskelm._cli.clusters import check_device, cluster, cluster_options, cluster_size, is_remote, job_script_section
from daskelm._cli.labels import added_label_parameters
from daskelm._cli.options import SHARE, Command, Options, estimator, given, query_arguments, together
from daskelm._cli.output import check_outputs, output_option, overwrite_option
from daskelm._cli.reading import open_model, open_studies, query_options, reading_options
from daskelm._errors import redact


@click.command(cls=Command)
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--output", metavar="MODEL", help="The model file to write.")
@reading_options
@shared.training_options
@click.option("--checkpoint", metavar="DIR", help="Keep finished work here; the same command picks up from it.")
@click.option("--dry-run", is_flag=True, help="Print the plan, its memory and any job script, and train nothing.")
@cluster_options
def train(data: tuple[str, ...], output: str, dry_run: bool, **options: Any) -> None:
    """Train a pruned ensemble on DATA: one data set, or several studies."""
    if not output and not dry_run:
        raise click.UsageError("Missing option '-o' / '--output'.")
    check_outputs(model=output or None)
    if not dry_run:
        check_device(options)
    model, size = estimator(options), cluster_size(options)
    plan = model.plan(open_studies(data, options), options["label"], options["group"], batches=options["batch"], **size)
    # A remote cluster's limits are otherwise checked once it is connected.
    if dry_run or not is_remote(options):
        with nullcontext() if size else cluster(options):
            if dry_run:
                click.echo(f"{plan}{job_script_section(options)}")
            plan.check_memory()
    if not dry_run:
        summary = plan.run(checkpoint=options["checkpoint"], cluster=cluster(options))
        model.save(output)
        click.echo(daskelm.Summary(summary, model=redact(output)))


@click.command(cls=Command)
@click.argument("model_path", metavar="MODEL")
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write.")
@shared.label_option
@shared.rename_option
@shared.hierarchy_option
@click.option("--new-study", is_flag=True, help="Take off the offset that DATA has in the known classes.")
@shared.batch_option
@reading_options
@query_options
@shared.device_option
@cluster_options
def update(model_path: str, data: tuple[str, ...], output: str, new_study: bool, **options: Any) -> None:
    """Add DATA's samples and classes to a model that was trained with --updatable."""
    check_outputs(model=output)
    check_device(options)
    model = daskelm.load_model(model_path)
    # What the command sets is for this data, and not for the next update.
    own, settings = model.get_params(), given(options, ["min_coverage", "device"])
    model.set_params(**added_label_parameters(model, options), **settings, verbose=True)
    dataset = open_studies(data, options, model)
    with cluster(options):
        model.update(dataset, options["label"], new_study=new_study, **query_arguments(options))
    model.set_params(**own).save(output)
    click.echo(daskelm.Summary(model.summary(history=False), model=redact(output)))


@click.command(cls=Command)
@click.argument("model_path", metavar="MODEL")
@click.argument("data")
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write.")
@click.option("--label", metavar="COLUMN", help="The samples' classes. Without them, DATA is a whole cohort.")
@shared.rename_option
@shared.prevalence_option
@shared.sensitivity_option
@reading_options
@query_options
@cluster_options
def adapt(model_path: str, data: str, output: str, **options: Any) -> None:
    """Measure DATA's laboratory once, and write a model that labels its later samples one at a time."""
    check_outputs(model=output)
    model = open_model(model_path, options)
    model.set_params(**added_label_parameters(model, options))
    dataset = open_studies((data,), options, model)
    with cluster(options):
        site = model.adapt(dataset, options["label"], **given(options, ["scale", "prevalence", "sensitivity"]))
    site.save(output)
    facts = site.summary(history=False)
    click.echo(daskelm.Summary({name: facts[name] for name in ("trained_on", "adapted_to")}, model=redact(output)))


call_options = together(
    output_option,
    click.option(
        "--min-confidence", type=SHARE, metavar="P", help="Leave less probable labels unassigned (about 2/3)."
    ),
    click.option(
        "--novelty-quantile",
        type=SHARE,
        metavar="Q",
        help="Leave unassigned what resembles its class less than this share of training samples, "
        "and ignore its match.",
    ),
    click.option("--unassigned", metavar="WORD", help="The word for no call (unassigned)."),
    click.option("--probabilities", is_flag=True, help="Add a column for each class."),
    click.option("--member-labels", is_flag=True, help="Add a column for each kept member."),
    click.option("--clusters", metavar="COLUMN", help="Add the call of each cluster's majority."),
    overwrite_option,
    click.option(
        "--report", metavar="FILE.html", help="Also write a report with a map, and a page for each of a few samples."
    ),
)


def check_calls(options: Options, **others: str | None) -> None:
    """Refuse before the work the outputs of `call_options`, and any others, that cannot be written."""
    kind = "store" if options["output"].rstrip("/").lower().endswith(".zarr") else "table"
    check_outputs(report=options["report"], **{kind: options["output"]}, **others)


def write_calls(model: daskelm.ELMEnsembleClassifier, data: Any, options: Options, **arguments: Any) -> daskelm.Summary:
    summary = model.annotate_to(
        options["output"],
        data,
        formula_guard=not options["no_formula_guard"],
        **arguments,
        **given(options, ["min_confidence", "novelty_quantile", "unassigned", "clusters"]),
        **given(options, ["probabilities", "member_labels", "report", "overwrite"]),
    )
    if options["output"] != "-":
        summary["written_to"] = redact(options["output"])
    return summary


@click.command(cls=Command)
@click.argument("model_path", metavar="MODEL")
@click.argument("data", nargs=-1, required=True)
@call_options
@reading_options
@query_options
@shared.alignment_options
@shared.device_option
@cluster_options
def predict(model_path: str, data: tuple[str, ...], **options: Any) -> None:
    """Label every sample of DATA, in order. An output that ends in .zarr also gets probabilities and the embedding."""
    check_device(options)
    check_calls(options)
    model = open_model(model_path, options)
    dataset = open_studies(data, options, model)
    summary = write_calls(model, dataset, options, cluster=cluster(options), **query_arguments(options))
    click.echo(summary, err=options["output"] == "-")
