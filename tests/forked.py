"""Run a command or a script in a fork of a process that has imported the slowest libraries, which saves seconds.

daskelm itself is imported afresh by every command.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["pandas", "sklearn.linear_model", "zarr", "anndata", "dask.delayed"])


def run_forked(arguments, cwd, timeout, script=None):
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        setting = (cwd or Path.cwd(), dict(os.environ), outputs)
        process = CONTEXT.Process(target=_command, args=(script, arguments, *setting))
        process.start()
        process.join(timeout)
        if process.is_alive():
            process.kill()
            raise subprocess.TimeoutExpired(arguments, timeout)
        return subprocess.CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in outputs))


def _command(script, arguments, cwd, environment, outputs):
    for descriptor, path in enumerate(outputs, 1):
        with path.open("w") as file:
            os.dup2(file.fileno(), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["daskelm", *arguments]
    if script:
        runpy.run_path(script, run_name="__main__")
    else:
        runpy.run_module("daskelm", run_name="__main__")
