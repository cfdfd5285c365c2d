"""The demo command."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

import click

import daskelm
from daskelm._cli.clusters import cluster, cluster_options, is_here

DATA = Path(__file__).parent.parent / "_demo"


@click.command()
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="(0)")
@cluster_options
def demo(seed: int, **options: Any) -> None:
    """Train on 63 childhood tumours and label 20 more, on a local cluster of two workers."""
    if is_here(options):
        options["workers"] = options["workers"] or 2
    models = {
        "One ELM (as published)": daskelm.ELMEnsembleClassifier.from_paper("elm", random_state=seed),
        "Unpruned vote": daskelm.ELMEnsembleClassifier(pruning="none", random_state=seed),
        "Pruned vote": daskelm.ELMEnsembleClassifier(random_state=seed),
    }
    with cluster(options):
        logging.getLogger("daskelm").setLevel(logging.WARNING)
        training, test = (daskelm.open_dataset(DATA / f"khan_{part}.csv.gz") for part in ("train", "test"))
        labels = {name: model.fit(training, "label").predict(test) for name, model in models.items()}
    click.echo("Small round blue cell tumours (Khan et al., Nature Medicine 2001; the copy in the ISLP package)")
    click.echo(
        f"Trained on {training.shape[0]} tumours x {training.shape[1]:,} genes; tested on {test.shape[0]} others.\n"
    )
    for name, model in models.items():
        n_right = (labels[name] == test.samples["label"]).sum()
        members = f"{len(model.kept_)} member{'s' * (len(model.kept_) > 1)}"
        click.echo(f"{name:<24}{members:<13}{n_right:>2} of {test.shape[0]} right")
