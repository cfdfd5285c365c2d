"""The clusters that the commands start, as far as no batch system is needed. tests/deploy runs them on Slurm."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from distributed import Client, Security
from helpers import ROOT

import daskelm
from daskelm import DataError
from daskelm._cli.main import cli
from daskelm._clusters import launching
from daskelm._clusters.allocation import allocation_capacity
from daskelm._clusters.jobqueue import JobQueue
from daskelm._clusters.launching import read_site
from daskelm._clusters.local import local_cluster
from daskelm._errors import ClusterError
from daskelm._plan.memory import Capacity
from daskelm._runtime.runner import ThreadRunner

EXAMPLE = ROOT / "deploy/hpc/site.yaml"
DRY_RUN = ["train", str(Path(daskelm.__file__).parent / "_demo/khan_train.csv.gz"), "--label", "label", "--dry-run"]
MIB = 2**20


@pytest.fixture(autouse=True)
def outside_any_job(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def on_the_command_line(monkeypatch):
    """The program's entry point sets this, and `command` goes past it."""
    monkeypatch.setattr("daskelm._errors._on_command_line", True)


def command(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False).stdout


def site_file(system="slurm", **settings):
    Path("site.yaml").write_text(json.dumps({"jobqueue": {system: {"cores": 2, "memory": "4GiB"} | settings}}))
    return "site.yaml"


def in_a_job(monkeypatch, **variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)


@pytest.mark.slow
def test_a_local_cluster_takes_only_its_own_key():
    with local_cluster(0, memory=10**9) as client:
        address, stranger = client.scheduler.address, Security.temporary()
        stranger.tls_ca_file = client.security.tls_ca_file
        Client(address, security=client.security, timeout=30).close()
        for at, security in ((address, stranger), (address.replace("tls", "tcp"), None)):
            with pytest.raises(OSError):
                Client(at, security=security, timeout=1)


@pytest.mark.parametrize(
    ("system", "directives"),
    [
        ("slurm", ["#SBATCH --cpus-per-task=4", "#SBATCH --mem=16G", "#SBATCH -t 02:00:00"]),
        ("pbs", ["#PBS -l select=1:ncpus=4:mem=16GB", "#PBS -l walltime=02:00:00"]),
        ("sge", ["#$ -pe smp 4", "#$ -l h_vmem=4G", "#$ -l h_rt=02:00:00"]),
        ("lsf", ["#BSUB -n 4", "#BSUB -M 17180", "#BSUB -W 02:00"]),
    ],
)
def test_a_dry_run_prints_the_job_script(system, directives):
    printed = command(*DRY_RUN, "--jobqueue", system, "--site", EXAMPLE, "--workers", 5)
    assert set(directives) <= set(printed.splitlines())
    assert "(2 in all)" in printed
    assert "--nthreads 1 --memory-limit 4.00GiB --nworkers 4" in printed
    assert "--tls-key" in printed


def test_paths_reach_the_worker_as_text(tmp_path):
    odd = tmp_path / "it's `here`; $(now) *"
    odd.mkdir()
    echo = f"{shlex.quote(sys.executable)} -c 'import json, sys; print(json.dumps(sys.argv))'"
    settings = {"python": echo, "shared_temp_directory": str(odd), "local-directory": f"${{NODE}}/{odd.name}"}
    script = JobQueue("slurm", read_site("slurm", site_file(**settings)), 1).job_script()
    words = json.loads(subprocess.check_output(["bash", "-c", script], env=os.environ | {"NODE": "/node 7"}))
    assert words[words.index("--local-directory") + 1] == f"/node 7/{odd.name}"
    assert Path(words[words.index("--tls-key") + 1]).parent == odd


def test_the_key_is_private_whatever_the_umask_and_is_removed():
    earlier = os.umask(0)
    try:
        with launching.private_key(read_site("slurm", None)) as (_, path):
            assert os.stat(path).st_mode & 0o777 == 0o600
    finally:
        os.umask(earlier)
    assert not os.listdir()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"wall-time": "1:00"}, "unknown setting 'wall-time'. Did you mean 'walltime'"),
        ({"walltime": 5400}, "walltime of jobqueue.slurm in site.yaml is 5400; it must be text"),
        ({"queue": "long\necho"}, "one word"),
        ({"job-script-prologue": "module load python"}, "a list of lines"),
        ({"cores": 0}, "at least 1"),
        ({"cores": None}, "needs the cores and memory"),
        ({"processes": 3}, "3 processes on 2 cores"),
        ({"memory": "plenty"}, "a size such as 16GB"),
        ({"memory": 16}, "a size such as 16GB"),
        ({"shared-temp-directory": "missing"}, "a folder that exists"),
        ({"system": "pbs"}, "no section jobqueue.slurm"),
    ],
)
def test_mistakes_in_a_site_file(settings, message):
    with pytest.raises(DataError, match=message):
        command("demo", "--jobqueue", "slurm", "--site", site_file(**settings))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--jobqueue slurm --allocation", "--jobqueue does not go with --allocation"),
        ("--jobqueue slurm --memory-limit 2GB", "--memory-limit does not go with --jobqueue"),
        ("--allocation --workers 2", "--workers does not go with --allocation"),
        ("--scheduler-file here --threads 2", "--threads does not go with --scheduler-file"),
        ("--site site.yaml", "Add --jobqueue or --allocation"),
        ("--jobqueue slurm --site missing.yaml", "missing.yaml: it does not exist"),
        ("--allocation", "no Slurm allocation"),
    ],
)
def test_mistakes_in_the_options(options, message):
    with pytest.raises(DataError, match=message):
        command("demo", *options.split())


def test_a_machine_without_the_batch_system(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ClusterError, match="needs qsub"):
        command("demo", "--jobqueue", "pbs", "--site", EXAMPLE)


def test_an_interface_that_is_not_there(monkeypatch):
    in_a_job(monkeypatch, TASKS_PER_NODE="1", JOB_CPUS_PER_NODE="1")
    with pytest.raises(DataError, match="interface is 'ib99', but this machine has"):
        command("demo", "--allocation", "--site", site_file(interface="ib99"))


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ({"TASKS_PER_NODE": "3(x2)", "JOB_CPUS_PER_NODE": "3(x2)", "MEM_PER_NODE": "4000"}, (6, 1, 1000)),
        ({"TASKS_PER_NODE": "1,4(x2)", "JOB_CPUS_PER_NODE": "1,4(x2)", "MEM_PER_NODE": "4000"}, (9, 1, 1000)),
        ({"TASKS_PER_NODE": "1", "JOB_CPUS_PER_NODE": "8", "CPUS_PER_TASK": "8", "MEM_PER_CPU": "4096"}, (1, 8, 28672)),
    ],
)
def test_an_allocation_is_shared_out(monkeypatch, job, expected):
    in_a_job(monkeypatch, **job)
    n_workers, n_threads, memory = expected
    assert allocation_capacity(None) == Capacity(n_workers, n_threads, memory * MIB, True)
    assert allocation_capacity("500MiB").memory == 500 * MIB
    with pytest.raises(DataError, match="the allocation leaves it"):
        allocation_capacity(f"{memory + 1}MiB")


def test_idle_cpus_of_an_allocation_are_pointed_out(monkeypatch):
    in_a_job(monkeypatch, TASKS_PER_NODE="1(x2)", JOB_CPUS_PER_NODE="32(x2)", MEM_PER_NODE="4000")
    with pytest.warns(UserWarning, match="64 CPUs, of which its tasks use 2"):
        allocation_capacity(None)


def test_work_in_one_process_keeps_to_its_job(monkeypatch):
    in_a_job(monkeypatch, CPUS_ON_NODE="1", MEM_PER_CPU="700")
    assert ThreadRunner().capacity() == Capacity(1, 1, 700 * MIB, False)
