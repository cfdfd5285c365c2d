"""Commands about data: inspect, convert and simulate."""

from __future__ import annotations

import json
import logging
from typing import TYPE_CHECKING, Any

import click

from daskelm._cli.clusters import cluster, cluster_options
from daskelm._cli.options import POSITIVE, Command, Options
from daskelm._cli.reading import files_read, open_data, query_scale_option, reading_options

if TYPE_CHECKING:
    from daskelm._data.contents import Contents

overwrite_option = click.option("--overwrite", is_flag=True, help="Replace the store if it exists.")


@click.command(cls=Command)
@click.argument("path", metavar="DATA|MODEL")
@click.option("--model", "model_path", metavar="MODEL", help="Also say whether DATA suits this model.")
@query_scale_option
@reading_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def inspect(path: str, model_path: str | None, as_json: bool, **options: Any) -> None:
    """Say what a data file or a model holds, and what was inferred."""
    from daskelm._api.data.dataset import contents_in
    from daskelm._api.describing.history import describe_history, summarise_history
    from daskelm._api.describing.summary import as_text, summarise_data, summarise_model, summarise_suitability
    from daskelm._model.file import is_model_file, read_model

    if options["scale"] not in (None, "auto") and not model_path:
        raise click.UsageError("--scale says how to bring DATA to a model's scale. Add --model, or leave it out.")
    # The summary lists what was inferred, so it need not be logged as well.
    logging.getLogger("daskelm").setLevel(logging.WARNING)
    if is_model_file(path):
        saved = read_model(path)
        summary = summarise_model(saved) | (summarise_history if as_json else describe_history)(saved)
    else:
        model = read_model(model_path) if model_path else None
        data = open_data(path, options, model)
        summary = summarise_data(contents_in(data))
        summary |= summarise_suitability(model, data, options["scale"]) if model else {}
    click.echo(json.dumps(summary, indent=2) if as_json else as_text(summary))


@click.command(cls=Command)
@click.argument("data", nargs=-1, required=True)
@click.argument("store")
@reading_options
@overwrite_option
@cluster_options
def convert(data: tuple[str, ...], store: str, **options: Any) -> None:
    """Write DATA as a chunked, checksummed zarr STORE. Several files are joined on the genes that they share."""
    from daskelm._api.data.dataset import contents_in

    target = checked_target(store, [*data, *files_read(options)], options)
    _write(contents_in(open_data(data, options)), target, options)


@click.command(cls=Command)
@click.argument("store")
@click.option("--samples", type=POSITIVE, required=True, metavar="N")
@click.option("--genes", type=POSITIVE, required=True, metavar="N")
@click.option("--classes", type=POSITIVE, required=True, metavar="N")
@click.option("--density", type=float, default=0.05, metavar="D", help="The share of non-zero counts (0.05).")
@click.option("--seed", type=int, default=0, metavar="N", help="(0)")
@overwrite_option
@cluster_options
def simulate(store: str, samples: int, genes: int, classes: int, density: float, seed: int, **options: Any) -> None:
    """Write a STORE of sparse counts with uneven, overlapping classes in the column `label`."""
    from daskelm._data.simulation import simulated_contents
    from daskelm._files import require_room

    target = checked_target(store, [], options)
    # No count packs to less than a byte. A density out of range has a message of its own.
    require_room(target, samples * genes * round(density * 10**6) // 10**6 if 0 < density < 1 else 0)
    _write(simulated_contents(samples, genes, classes, density, seed), target, options)


def checked_target(store: str, inputs: list[str | None], options: Options) -> str:
    from daskelm._data.output_names import require_true_suffix
    from daskelm._data.stores.publishing import check_replaceable
    from daskelm._files import check_output, resolve

    check_output(store, inputs, folder=True)
    check_replaceable(resolve(store), options["overwrite"])
    require_true_suffix(store, "store")
    return resolve(store)


def _write(contents: Contents, target: str, options: Options) -> None:
    from daskelm._api.converting import write_store
    from daskelm._api.describing.summary import describe_contents
    from daskelm._errors import redact

    with cluster(options):
        write_store(contents, target, overwrite=options["overwrite"], verbose=True)
    click.echo(redact(f"Wrote {describe_contents(contents)} to {target}"))
