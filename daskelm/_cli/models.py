"""Commands that make and use models: train, update and predict."""

from __future__ import annotations

from collections import Counter
from contextlib import nullcontext
from typing import Any

import click

from daskelm._cli.clusters import capacity, check_device, cluster, cluster_options, is_remote, job_script_section
from daskelm._cli.data import checked_target, overwrite_option
from daskelm._cli.labels import added_label_parameters
from daskelm._cli.options import (
    SHARE,
    Command,
    alignment_options,
    device_option,
    estimator,
    given,
    hierarchy_option,
    rename_option,
    training_options,
)
from daskelm._cli.output import check_file, check_report, noting, output_option, table_output
from daskelm._cli.reading import files_read, open_data, open_studies, query_scale_option, reading_options
from daskelm._errors import redact


@click.command(cls=Command)
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--output", metavar="MODEL", help="The model file to write.")
@reading_options
@training_options
@click.option("--checkpoint", metavar="DIR", help="Keep finished work here; the same command picks up from it.")
@click.option("--dry-run", is_flag=True, help="Print the plan, its memory and any job script, and train nothing.")
@cluster_options
def train(data: tuple[str, ...], output: str, dry_run: bool, **options: Any) -> None:
    """Train a pruned ensemble on DATA: one data set, or several studies."""
    from daskelm._api.describing.dry_run import describe_plan
    from daskelm._api.describing.summary import as_text, summarise_training
    from daskelm._api.training.fitting import prepare_fit
    from daskelm._files import check_output
    from daskelm._model.file import save_model
    from daskelm._plan.memory import plan_memory

    if output:
        check_file(output, "model", [*data, *files_read(options)])
    elif not dry_run:
        raise click.UsageError("Missing option '-o' / '--output'.")
    if not dry_run:
        check_device(options)
    fitting = prepare_fit(
        estimator(options).get_params(),
        open_studies(data, options),
        options["label"],
        options["group"],
        options["batch"],
    )
    # A remote cluster's limits are otherwise checked once it is connected.
    if dry_run or not is_remote(options):
        memory = plan_memory(fitting.plan, capacity(options))
        if dry_run:
            click.echo(describe_plan(fitting, memory) + job_script_section(options))
        memory.require_fit()
    if dry_run:
        return
    checkpoint = fitting.checkpoint(options["checkpoint"], estimator(options).random_state)
    check_output(output)
    with cluster(options):
        model = fitting.run(checkpoint)
    save_model(model, output)
    click.echo(as_text(summarise_training(fitting.contents, model) | {"model": redact(output)}))


@click.command(cls=Command)
@click.argument("model_path", metavar="MODEL")
@click.argument("data")
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write.")
@click.option("--label", required=True, metavar="COLUMN", help="The sample column that holds the classes.")
@rename_option
@hierarchy_option
@click.option("--new-study", is_flag=True, help="Take off the offset that DATA has in the known classes.")
@reading_options
@query_scale_option
@device_option
@cluster_options
def update(model_path: str, data: str, output: str, label: str, new_study: bool, **options: Any) -> None:
    """Add DATA's samples and classes to a model that was trained with --updatable."""
    from daskelm._api.describing.summary import as_text, summarise_model
    from daskelm._api.estimator import load_model, model_of
    from daskelm._files import check_output

    check_file(output, "model", [model_path, data, *files_read(options)])
    check_output(output)
    check_device(options)
    model = load_model(model_path)
    # What the command renames is this data's words, and not the next update's.
    own = {"rename": model.rename, "hierarchy": model.hierarchy}
    model.set_params(**added_label_parameters(model, options), device=options["device"], verbose=True)
    dataset = open_data(data, options | {"label": label}, model_of(model))
    with cluster(options):
        model.update(dataset, label, scale=options["scale"], new_study=new_study)
    model.set_params(**own).save(output)
    click.echo(as_text(summarise_model(model_of(model)) | {"model": redact(output)}))


@click.command(cls=Command)
@click.argument("model_path", metavar="MODEL")
@click.argument("data")
@output_option
@reading_options
@query_scale_option
@alignment_options
@click.option("--min-confidence", type=SHARE, metavar="P", help="Leave less probable labels unassigned (0.5).")
@click.option(
    "--novelty-quantile",
    type=SHARE,
    metavar="Q",
    help="Leave unassigned what resembles its class less than all but this share of training samples (0.05; 0 is off).",
)
@click.option("--unassigned", metavar="WORD", help="The word for no call (unassigned).")
@click.option("--min-coverage", type=SHARE, metavar="SHARE", help="Of the genes' importance that DATA must have (0.1).")
@click.option("--probabilities", is_flag=True, help="Add a column for each class.")
@click.option("--clusters", metavar="COLUMN", help="Add the call of each cluster's majority.")
@overwrite_option
@click.option("--report", "report_path", metavar="FILE.html", help="Also write a report with a map of the samples.")
@device_option
@cluster_options
def predict(model_path: str, data: str, probabilities: bool, report_path: str | None, **options: Any) -> None:
    """Label every sample of DATA, in order. An output that ends in .zarr also gets probabilities and the embedding."""
    from daskelm._api.describing.query_report import with_map, write_query_report
    from daskelm._api.describing.summary import as_text, summarise_calls
    from daskelm._api.querying.calls import Thresholds
    from daskelm._api.querying.preparing import prepare_query
    from daskelm._files import resolve
    from daskelm._model.file import read_model
    from daskelm._model.hierarchy import tree_of

    check_device(options)
    counts: Counter[tuple[Any, ...]] = Counter()
    notices: list[str] = []
    inputs, to_file, drawn = [model_path, data, *files_read(options)], options["output"] != "-", None
    if report_path is not None:
        check_report(report_path, inputs)
        if resolve(report_path) == resolve(options["output"]):
            raise click.UsageError("--report and --output name the same file. Give each its own.")
    is_store = options["output"].rstrip("/").lower().endswith(".zarr")
    store = checked_target(options["output"], inputs, options) if is_store else None
    with nullcontext(None) if store else table_output(options, inputs) as write:
        model = read_model(model_path)
        thresholds = Thresholds(**given(options, ["min_confidence", "novelty_quantile", "unassigned"]))
        thresholds.check(tree_of(model).names)
        least = given(options, ["min_coverage"]).get("min_coverage", model.settings.min_coverage)
        with noting(notices):
            query = prepare_query(
                model,
                open_data(data, options, model),
                options["scale"],
                min_coverage=least,
                device=options["device"],
                with_probabilities=probabilities,
                batches=options["batch"] == "" or options["batch"],
                prevalence=options["prevalence"],
                clusters=options["clusters"],
                with_embedding=is_store,
            )
        with cluster(options), noting(notices):
            if report_path is not None:
                query, drawn = with_map(query, thresholds)
            if store:
                from daskelm._api.querying.calls_store import write_calls

                counts = write_calls(query, thresholds, store, overwrite=options["overwrite"])
            elif write:
                for table in query.tables(thresholds, verbose=True):
                    write(table)
                    counts.update(table.value_counts(["label", "call", "reason"]).to_dict())
    by_label: Counter[tuple[object, str]] = Counter()
    by_call = by_label.copy()
    for (label, call, reason), count in counts.items():
        by_label[label, reason] += count
        by_call[call, reason] += count
    if report_path is not None and drawn is not None:
        write_query_report(report_path, model, query, thresholds, by_label, drawn, [*query.notes, *notices])
    summary = summarise_calls(query, by_call)
    click.echo(as_text(summary | ({"written_to": redact(options["output"])} if to_file else {})), err=not to_file)
