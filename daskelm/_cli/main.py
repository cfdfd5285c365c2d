"""The ``daskelm`` command: its list of commands, and how it reports and ends."""

import logging
import sys
import warnings

import click

from daskelm import __version__
from daskelm._cli.annotating import annotate
from daskelm._cli.data import convert, inspect, simulate
from daskelm._cli.demo import demo
from daskelm._cli.evaluation import cv, explain, match, report, validate
from daskelm._cli.models import adapt, predict, train, update
from daskelm._cli.output import make_writes_whole
from daskelm._cli.stopping import stoppable
from daskelm._errors import ClusterError, DataError, redact, speak_of_flags, worded


@click.group(
    commands=[
        *(demo, inspect, convert, simulate, match, annotate, train, update, adapt),
        *(predict, cv, validate, explain, report),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="daskelm")
def cli() -> None:
    """Train pruned ensembles of Extreme Learning Machines on gene expression, and label new samples."""


def main() -> None:
    running = cli.commands.get("".join(sys.argv[1:2]), cli)
    commands = (annotate, train, predict, running)
    owners = {flag: command for command in commands for each in command.params for flag in each.opts}
    speak_of_flags({flag[2:]: f"daskelm {owner.name}" for flag, owner in owners.items() if owner is not running})
    _send_notices_to_stderr()
    make_writes_whole()
    try:
        with stoppable():
            cli.main(prog_name="daskelm", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (DataError, ClusterError) as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2)
    except MemoryError:
        click.echo(worded("Error: Out of memory. Convert the data to a store first, and set --memory-limit."), err=True)
        sys.exit(1)


def _send_notices_to_stderr() -> None:
    logger = logging.getLogger("daskelm")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    # Dask's client logs a traceback for a lost scheduler, which is reported in one line anyway.
    logging.getLogger("distributed.client").addFilter(lambda record: not record.exc_info)
    warnings.showwarning = lambda message, *_, **__: logger.warning("Warning: %s", redact(str(message)))
