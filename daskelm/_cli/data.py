"""Commands about data: inspect, convert and simulate."""

from __future__ import annotations

import json
import logging
from typing import Any

import click

import daskelm
from daskelm._cli.clusters import cluster, cluster_options
from daskelm._cli.options import POSITIVE, Command, Options
from daskelm._cli.output import check_outputs, overwrite_option
from daskelm._cli.reading import open_data, open_model, query_options, reading_options


@click.command(cls=Command)
@click.argument("path", metavar="DATA|MODEL")
@click.option("--model", "model_path", metavar="MODEL", help="Also say whether DATA suits this model.")
@query_options
@reading_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def inspect(path: str, model_path: str | None, as_json: bool, **options: Any) -> None:
    """Say what a data file or a model holds, and what was inferred."""
    if options["scale"] not in (None, "auto") and not model_path:
        raise click.UsageError("--scale says how to bring DATA to a model's scale. Add --model, or leave it out.")
    if options["min_coverage"] is not None and not model_path:
        raise click.UsageError("--min-coverage is of a model's genes. Add --model, or leave it out.")
    # The summary lists what was inferred, so it need not be logged as well.
    logging.getLogger("daskelm").setLevel(logging.WARNING)
    if daskelm.is_model_file(path):
        summary = daskelm.load_model(path).summary()
    else:
        model = open_model(model_path, options) if model_path else None
        summary = open_data(path, options, model).summary(model, scale=options["scale"])
    click.echo(json.dumps(summary, indent=2) if as_json else summary)


@click.command(cls=Command)
@click.argument("data", nargs=-1, required=True)
@click.argument("store")
@reading_options
@overwrite_option
@cluster_options
def convert(data: tuple[str, ...], store: str, **options: Any) -> None:
    """Write DATA as a chunked, checksummed zarr STORE. Several files are joined on the genes that they share."""
    check_outputs(store=store)
    _write(open_data(data, options), store, options)


@click.command(cls=Command)
@click.argument("store")
@click.option("--samples", type=POSITIVE, required=True, metavar="N", help="The number of samples.")
@click.option("--genes", type=POSITIVE, required=True, metavar="N", help="The number of genes.")
@click.option("--classes", type=POSITIVE, required=True, metavar="N", help="The number of classes.")
@click.option("--density", type=float, default=0.05, metavar="D", help="The share of non-zero counts (0.05).")
@click.option("--seed", type=int, default=0, metavar="N", help="The seed (0).")
@overwrite_option
@cluster_options
def simulate(store: str, samples: int, genes: int, classes: int, density: float, seed: int, **options: Any) -> None:
    """Write a STORE of sparse counts with uneven, overlapping classes in the column `label`."""
    # No count packs to less than a byte. A density out of range has a message of its own.
    size = samples * genes * round(density * 10**6) // 10**6 if 0 < density < 1 else 0
    daskelm.check_output(store, "store", overwrite=options["overwrite"], size=size)
    _write(daskelm.simulate(samples, genes, classes, density=density, random_state=seed), store, options)


def _write(dataset: daskelm.Dataset, store: str, options: Options) -> None:
    with cluster(options):
        summary = daskelm.convert(dataset, store, overwrite=options["overwrite"], verbose=True)
    click.echo(f"Wrote {summary['read']} to {summary['written_to']}")
