"""The command that labels cells without a reference."""

from typing import Any

import click

import daskelm
from daskelm._cli import options as shared
from daskelm._cli.clusters import check_device, cluster, cluster_options
from daskelm._cli.models import call_options, check_calls, write_calls
from daskelm._cli.options import Command, given
from daskelm._cli.reading import open_data, reading_options
from daskelm._errors import redact


@click.command(cls=Command)
@click.argument("data", nargs=-1, required=True)
@click.option("--markers", metavar="TABLE", help="A file of each type's markers; or blood, brain, lung or pancreas.")
@click.option("--profiles", metavar="FILE", help="A table of each type's mean expression.")
@click.option("--save", metavar="MODEL", help="Also keep the model, for daskelm predict.")
@call_options
@click.option(
    "--scale", default="auto", metavar="NAME", help="DATA's: counts, log1p, log2p1, log10p1 or none (detected)."
)
@shared.seed_option
@shared.device_option
@reading_options
@cluster_options
def annotate(
    data: tuple[str, ...], markers: str | None, profiles: str | None, save: str | None, **options: Any
) -> None:
    """Label every cell of DATA from markers or mean profiles, with no labelled reference. Several DATA are joined."""
    if (markers is None) == (profiles is None):
        raise click.UsageError("Give either --markers, such as --markers blood, or --profiles.")
    check_device(options)
    genes = (
        [] if markers is None else [x.removesuffix("-") for own in daskelm.read_markers(markers).values() for x in own]
    )
    check_calls(options, model=save)
    model = daskelm.ELMEnsembleClassifier(**given(options, ["scale", "random_state", "device"]), verbose=True)
    dataset = open_data(data, options, genes)
    with cluster(options):
        model.fit_profiles(dataset, profiles) if markers is None else model.fit_markers(dataset, markers)
        summary = write_calls(model, dataset, options, scale=options["scale"])
    facts = model.summary(history=False)
    summary |= {name: facts[name] for name in ("seeds", "unmarked", "absent")}
    if save is not None:
        model.save(save)
        summary["model"] = redact(save)
    click.echo(summary, err=options["output"] == "-")
