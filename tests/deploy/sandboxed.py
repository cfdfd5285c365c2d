"""What the deployment tests share. They mount over system folders, so they run only inside sandbox.sh."""

import os
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

if not os.environ.get("DASKELM_SANDBOX"):
    pytest.exit("Run these tests with `make test-deploy`.", returncode=2)

REPOSITORY = Path(__file__).resolve().parents[2]
TOOLS, WORK = Path(os.environ["DASKELM_TOOLS"]), Path(os.environ["DASKELM_WORK"])
IMAGES = TOOLS / "images"
# The sandbox's own address, on a bridge that leads nowhere else.
BRIDGE = "10.88.0.1"
# Enough members that a run can be interrupted midway.
N_MEMBERS = 151
SETTINGS = ["--members", str(N_MEMBERS), "--hidden", "600"]


def call(*command, expect=0, timeout=600, **options):
    """The command's output. Its errors are included if it is meant to fail."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=timeout, **options)
    assert expect is None or done.returncode == expect, f"{command}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
    return done.stdout if expect == 0 else done.stdout + done.stderr


def serve(*command, log=None, **options):
    """Start a server, which ends with the sandbox."""
    with open(WORK / f"{log or command[0]}.log", "a") as file:
        return subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, stdin=subprocess.DEVNULL, **options)


def eventually(condition, seconds=300, every=0.5):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting after {seconds} s"
        time.sleep(every)
    return result


def fetch(url):
    """The page, or None if there is no answer."""
    try:
        with urllib.request.urlopen(url, timeout=20) as response:
            return response.read().decode() or "(empty)"
    except OSError:
        return None


def train_locally(folder):
    """Write cells.zarr and local.delm, and give the table of calls that every deployment must match."""
    call("daskelm", "simulate", "cells.zarr", "--samples", 3000, "--genes", 400, "--classes", 6, cwd=folder)
    call("daskelm", "train", "cells.zarr", "--label", "label", *SETTINGS, "-o", "local.delm", cwd=folder)
    calls = call("daskelm", "predict", "local.delm", "cells.zarr", cwd=folder)
    assert len({line.split("\t")[1] for line in calls.splitlines()[1:]}) == 6
    return calls


def n_members(checkpoint):
    return len(list(checkpoint.glob("member-*")))


def assert_annotates_matches_and_adapts(folder, elsewhere):
    """``elsewhere`` runs daskelm's arguments in this folder, on the deployment. It must give what a local run does."""
    call("daskelm", "demo", "--save-data", folder)
    call("daskelm", "train", "khan_train.csv.gz", "--label", "label", "-o", "khan.delm", cwd=folder)
    commands = {
        "annotated.tsv": "annotate blood.h5ad --markers blood",
        "matched.tsv": "match khan_train.csv.gz khan_test.csv.gz --label label",
        "adapted.delm": "adapt khan.delm khan_test.csv.gz --label label",
    }
    for name, command in commands.items():
        call("daskelm", *command.split(), "-o", f"here-{name}", cwd=folder)
        elsewhere([*command.split(), "-o", f"there-{name}"])
        here, there = (
            call("daskelm", "predict", path, folder / "khan_test.csv.gz") if name.endswith("delm") else path.read_text()
            for path in (folder / f"here-{name}", folder / f"there-{name}")
        )
        assert here == there and len(here.splitlines()) > 4, name
