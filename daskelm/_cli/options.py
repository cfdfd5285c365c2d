"""Options that several commands share, each with the function that acts on it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import click

import daskelm
from daskelm._cli.labels import label_parameters, one_or_each

Options = dict[str, Any]
POSITIVE = click.IntRange(min=1)
SHARE = click.FloatRange(0, 1)
_SECTIONS: dict[click.Parameter, str] = {}


def together(*decorators: Callable[[Any], Any], section: str = "Options") -> Callable[[Any], Any]:
    """Several options as one decorator."""

    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
            _SECTIONS[command.__click_params__[-1]] = section
        return command

    return apply


class Command(click.Command):
    """Its help lists its own options first, and the shared ones under headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list, Options=[])
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                sections[_SECTIONS.get(parameter, "Options")].append(record)
        for title in sorted(sections, key=lambda title: title.startswith("Reading")):
            with formatter.section(title):
                formatter.write_dl(sections[title])


def given(options: Options, names: Iterable[str]) -> Options:
    """Those of the named options that the user set."""
    return {name: options[name] for name in names if options.get(name) is not None}


def _number_or_word(_: Any, __: Any, text: str | None) -> int | float | str | None:
    for kind in (int, float):
        with suppress(ValueError, TypeError):
            return kind(text)  # type: ignore[arg-type]
    return text


def _shares(_: Any, __: Any, pairs: tuple[str, ...]) -> dict[str, float] | None:
    with suppress(ValueError):
        shares = {label: float(share) for label, _, share in (pair.rpartition("=") for pair in pairs)}
        if len(shares) == len(pairs):
            return shares or None
    raise click.BadParameter("give a class and its share, such as TB=0.1, once for each class.")


seed_option = click.option(
    "--seed", "random_state", type=click.IntRange(min=0), default=0, metavar="N", help="The seed (0)."
)
device_option = click.option(
    "--device", type=click.Choice(["cpu", "cuda"]), default="cpu", help="Where the dense products run (cpu)."
)
rename_option = click.option(
    "--rename", multiple=True, metavar="OLD=NEW|FILE", help="Give a label another name. Repeatable."
)
hierarchy_option = click.option(
    "--hierarchy", metavar="FILE|COLUMN", help="A file of child and parent, or the column of parents."
)
label_option = click.option(
    "--label",
    required=True,
    multiple=True,
    callback=one_or_each,
    metavar="COLUMN",
    help="The sample column that holds the classes: once, or once for each DATA.",
)
sensitivity_option = click.option(
    "--sensitivity",
    multiple=True,
    callback=_shares,
    metavar="CLASS=SHARE",
    help="Find this share of one of two classes.",
)

training_options = together(
    label_option,
    rename_option,
    hierarchy_option,
    click.option("--description", metavar="TEXT", help="Kept in the model, for inspect to show."),
    click.option("--group", metavar="COLUMN", help="Samples that share this (a patient, say) are held out together."),
    click.option("--batch", metavar="COLUMN", help="The sample column that names each sample's study or batch."),
    click.option("--genes", metavar="FILE", help="Train only on the genes that this file lists, one a line."),
    click.option("--panel", type=click.IntRange(min=2), metavar="N", help="Choose so many genes, inside each fit."),
    sensitivity_option,
    click.option("--updatable", is_flag=True, help="Keep the sums that daskelm update needs."),
    seed_option,
    click.option("--paper", metavar="NAME", help="A published recipe: elm, v-elm, d-d-elm, df-d-elm or velm-ap."),
    click.option("--members", "n_members", type=POSITIVE, metavar="N", help="The size of the pool (51)."),
    click.option("--hidden", "n_hidden", type=POSITIVE, metavar="N", help="Hidden nodes of each member."),
    click.option(
        "--prune",
        "pruning",
        metavar="RULE",
        help="double-fault (the default), disagreement, g-mean, reduce-error, complementariness, kappa, "
        "margin-distance, random or none.",
    ),
    click.option("--keep", "n_keep", metavar="N", callback=_number_or_word, help="A count, a share, or auto."),
    click.option("--activation", metavar="NAME", help="sigmoid, rbf, tanh or relu."),
    click.option("--ridge", metavar="X", callback=_number_or_word, help="The output weights' penalty, or auto."),
    click.option("--recipe", metavar="NAME", help="cohort, cells or paper (chosen from the values)."),
    click.option("--scale", metavar="NAME", help="counts, log1p, log2p1, log10p1, intensity or none (detected)."),
    click.option("--selection", metavar="NAME", help="folds, holdout or training (chosen from the size)."),
    click.option("--class-weight", type=click.Choice(["balanced", "none"]), help="How the classes weigh (balanced)."),
    click.option("--drop-rare", is_flag=True, help="Leave out classes that have a single sample."),
    device_option,
    section="Training",
)

batch_option = click.option(
    "--batch",
    is_flag=False,
    flag_value="",
    metavar="[COLUMN]",
    help="Align DATA to the model: each as one batch, or by this column.",
)
prevalence_option = click.option(
    "--prevalence", multiple=True, callback=_shares, metavar="CLASS=SHARE", help="Each class's share of the cohort."
)
alignment_options = together(batch_option, prevalence_option)


def query_arguments(options: Options) -> Options:
    """Those that say how a model is to read DATA."""
    return given(options, ["scale", "prevalence"]) | {"batches": options["batch"] == "" or options["batch"]}


def estimator(options: Options) -> daskelm.ELMEnsembleClassifier:
    kind = daskelm.ELMEnsembleClassifier
    model = kind.from_paper(options["paper"]) if options["paper"] else kind()
    parameters = given(options, model.get_params()) | label_parameters(options)
    if parameters.get("class_weight") == "none":
        parameters["class_weight"] = None
    if options["genes"]:
        if options["panel"]:
            raise click.UsageError("--genes names a panel and --panel chooses one. Give one of them.")
        parameters["panel"] = daskelm.read_panel(options["genes"])
    # A mistake shows before any file is read. The device may be that of other machines.
    device = parameters.pop("device")
    return model.set_params(**parameters).check_params().set_params(device=device, verbose=True)
