"""The demo command."""

from __future__ import annotations

import logging
import shutil
from pathlib import Path
from typing import Any

import click

import daskelm
from daskelm._cli.clusters import cluster, cluster_options, is_here
from daskelm._cli.options import Command, seed_option

DATA = Path(__file__).parent.parent / "_demo"
FILES = ("khan_train.csv.gz", "khan_test.csv.gz", "blood.h5ad")


@click.command(cls=Command)
@seed_option
@click.option(
    "--save-data",
    type=click.Path(exists=True, file_okay=False, writable=True, path_type=Path),
    metavar="FOLDER",
    help="Only copy the demo's data, which the guides use, into this folder.",
)
@cluster_options
def demo(random_state: int, save_data: Path | None, **options: Any) -> None:
    """Label childhood tumours, which are easy, and blood cells, which are not, on a local cluster of two workers."""
    if save_data:
        return _save_data(save_data)
    if is_here(options):
        options["workers"] = options["workers"] or 2
    with cluster(options):
        logging.getLogger("daskelm").setLevel(logging.WARNING)
        lines = [*_tumours(random_state), "", *_cells(random_state)]
    click.echo("\n".join(lines))


def _save_data(folder: Path) -> None:
    for name in FILES:
        if (target := folder / name).exists() and target.read_bytes() != (DATA / name).read_bytes():
            raise daskelm.DataError(f"{target} is there already, and is not the demo's. Name another folder.")
    for name in FILES:
        if not (folder / name).exists():
            daskelm.check_output(folder / name, size=(DATA / name).stat().st_size)
            shutil.copyfile(DATA / name, folder / name)
        click.echo(folder / name)


def _tumours(seed: int) -> list[str]:
    training, test = (daskelm.open_dataset(DATA / name) for name in FILES[:2])
    single, truth = daskelm.ELMEnsembleClassifier.from_paper("elm", random_state=seed), test.samples["label"]
    calls = daskelm.ELMEnsembleClassifier(random_state=seed).fit(training, "label").annotate(test)
    return [
        f"Childhood tumours (Khan et al. 2001): trained on {len(training)}, and tested on {len(test)} others",
        *_rows("One ELM (as published)", single.fit(training, "label").score(test, truth), calls.assign(truth=truth)),
    ]


def _cells(seed: int) -> list[str]:
    cells, model = daskelm.open_dataset(DATA / FILES[2]), daskelm.ELMEnsembleClassifier(random_state=seed)
    result = daskelm.cross_validate(model, cells, "label", n_folds=3, n_repeats=1)
    return [
        f"Blood cells of {len(result.classes)} types (Zheng et al. 2017): each third is labelled from the rest",
        *_rows("Logistic regression", result.scores.loc["logistic regression", "accuracy"], result.predictions),
    ]


def _rows(peer: str, accuracy: float, calls: Any) -> list[str]:
    is_right, is_called = calls["label"] == calls["truth"], calls["reason"] == ""
    counts = {
        peer: (round(accuracy * len(calls)), len(calls)),
        "Pruned vote": (is_right.sum(), len(calls)),
        "  where it made a call": (is_right[is_called].sum(), is_called.sum()),
        "  where it withheld one": (is_right[~is_called].sum(), (~is_called).sum()),
    }
    return [f"  {name:<24}{n_right:>3} of {n_samples} right" for name, (n_right, n_samples) in counts.items()]
