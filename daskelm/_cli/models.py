"""Commands that make and use models: train and predict."""

from __future__ import annotations

import sys
from collections import Counter
from contextlib import nullcontext
from typing import Any

import click

from daskelm._cli.options import (
    capacity,
    cluster,
    cluster_options,
    estimator,
    is_remote,
    open_data,
    reading_options,
    training_options,
)
from daskelm._errors import redact


@click.command()
@click.argument("data")
@click.option("-o", "--output", metavar="MODEL", help="The model file to write.")
@reading_options
@training_options
@click.option("--checkpoint", metavar="DIR", help="Keep finished work here; the same command picks up from it.")
@click.option("--dry-run", is_flag=True, help="Print the plan and its memory, and train nothing.")
@cluster_options
def train(data: str, output: str, dry_run: bool, **options: Any) -> None:
    """Train a pruned ensemble on DATA."""
    from daskelm._api.planning import describe_plan
    from daskelm._api.summary import as_text, summarise_training
    from daskelm._engine.memory import plan_memory
    from daskelm._files import check_output

    if output:
        check_output(output, [data, options["labels"]])
    elif not dry_run:
        raise click.UsageError("Missing option '-o' / '--output'.")
    model = estimator(options)
    fitting = model._prepare(open_data(data, options), options["label"], options["group"])
    # A remote cluster's limits are otherwise checked once it is connected.
    if dry_run or not is_remote(options):
        memory = plan_memory(fitting.training, capacity(options))
        if dry_run:
            click.echo(describe_plan(fitting, memory))
        memory.require_fit()
    if dry_run:
        return
    checkpoint = model._checkpoint(fitting, options["checkpoint"])
    with cluster(options):
        model._fit(fitting, checkpoint)
    model.save(output)
    click.echo(as_text(summarise_training(fitting.contents, model._model) | {"model": redact(output)}))


@click.command()
@click.argument("model_path", metavar="MODEL")
@click.argument("data")
@click.option("-o", "--output", default="-", metavar="CALLS", help="A .tsv or .csv file (standard output).")
@reading_options
@cluster_options
def predict(model_path: str, data: str, output: str, **options: Any) -> None:
    """Label every sample of DATA, in order."""
    from daskelm._api.estimator import load_model
    from daskelm._api.summary import as_text, describe_contents, describe_counts
    from daskelm._data.table_writer import table_writer
    from daskelm._files import check_output, replacing

    to_file = output != "-"
    if to_file:
        check_output(output, [model_path, data, options["labels"]])
    model = load_model(model_path).set_params(verbose=True)
    query = model._query(open_data(data, options))
    counts: Counter[str] = Counter()
    with (
        cluster(options),
        replacing(output) if to_file else nullcontext(sys.stdout.buffer) as file,
        table_writer(file, output) as write,
    ):
        for table in model._annotations(query):
            write(table)
            counts.update(table["label"].astype(str).value_counts().to_dict())
    summary = {"read": describe_contents(query.contents), "labels": describe_counts(dict(counts.most_common()))}
    click.echo(as_text(summary | ({"calls": redact(output)} if to_file else {})), err=not to_file)
