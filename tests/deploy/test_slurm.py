"""Both ways of using Slurm, on a real Slurm that presents this machine as two nodes."""

import os
import re
import stat
import subprocess

import psutil
import pytest
import yaml
from distributed import Client, Security
from sandboxed import (
    N_MEMBERS,
    REPOSITORY,
    SETTINGS,
    WORK,
    assert_annotates_matches_and_adapts,
    call,
    eventually,
    n_members,
    train_locally,
)

SCRIPT = REPOSITORY / "deploy/hpc/allocation.sbatch"
# Paths are the user's text, and must come through every script as they are.
FOLDER = WORK / "it's a $lab; really"
SMALL = ["--nodes=2", "--ntasks-per-node=1", "--mem-per-cpu=1500M", "--time=20"]
QUICK = "train cells.zarr --label label --members 3 -o quick.delm".split()
CONFIGURATION = f"""
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
StateSaveLocation={WORK}/state
SlurmdSpoolDir={WORK}/%n
SlurmdPidFile={WORK}/%n.pid
SlurmctldLogFile={WORK}/slurmctld.log
SlurmdLogFile={WORK}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
AuthInfo=cred_expire=10
MessageTimeout=60
MinJobAge=3600
ReturnToService=2
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 CPUs=4 RealMemory=8000
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002 CPUs=4 RealMemory=8000
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@pytest.fixture(scope="module", autouse=True)
def slurm():
    for folder in (WORK / "state", WORK / "n1", WORK / "n2", FOLDER, "/run/munge"):
        os.mkdir(folder, 0o755)
    (WORK / "slurm.conf").write_text(CONFIGURATION)
    os.environ["SLURM_CONF"] = str(WORK / "slurm.conf")
    call("mungekey", "--create", "--keyfile", "/run/munge/key")
    munged = "munged --key-file /run/munge/key --log-file /run/munge/log --seed-file /run/munge/seed"
    for daemon in (munged, "slurmctld", "slurmd -N n1", "slurmd -N n2"):
        subprocess.run(daemon.split(), check=True)
    eventually(lambda: call("sinfo", "--noheader", "--states=idle", "--format=%D").strip() == "2")
    os.chdir(FOLDER)


@pytest.fixture(scope="module")
def local_calls():
    return train_locally(FOLDER)


@pytest.fixture(autouse=True)
def leaves_nothing():
    yield
    try:
        eventually(lambda: not jobs() and not workers(), 90)
        assert not list(FOLDER.glob(".daskelm-*"))
    finally:
        for job in jobs():
            call("scancel", job)


def jobs():
    return call("squeue", "--noheader", "--format=%i").split()


def workers():
    """The command line and environment of each process that Slurm started as a worker."""
    processes = psutil.process_iter(["cmdline", "environ"])
    return [p.info for p in processes if "distributed.cli.dask_worker" in (p.info["cmdline"] or [])]


def option(worker, name):
    return worker["cmdline"][worker["cmdline"].index(name) + 1]


def site(**changes):
    """The example file, fitted to these nodes."""
    document = yaml.safe_load((REPOSITORY / "deploy/hpc/site.yaml").read_text())
    small = {"cores": 2, "memory": "2GiB", "interface": "br0", "local-directory": f"{WORK}/scratch of $SLURMD_NODENAME"}
    document["jobqueue"]["slurm"] |= small | changes
    (FOLDER / "site.yaml").write_text(yaml.safe_dump(document))
    return ["--site", "site.yaml"]


def training(name):
    return ["train", "cells.zarr", "--label", "label", *SETTINGS, "-o", f"{name}.delm", "--checkpoint", name]


def submit(options, command, size=SMALL):
    log = f"--output={WORK}/job-%j.log"
    return call("sbatch", "--parsable", log, *size, *options, SCRIPT, *command).strip()


def field(job, name):
    return re.search(rf"\b{name}=(\S+)", call("scontrol", "show", "job", job))[1]


def log_of(job):
    return (WORK / f"job-{job}.log").read_text()


def finish(job, state="COMPLETED"):
    eventually(lambda: job not in jobs(), 600)
    assert field(job, "JobState") == state, log_of(job)
    assert "Traceback" not in log_of(job)
    return log_of(job)


def assert_private():
    """Of the running cluster: its key is the user's alone, and nothing else opens the scheduler."""
    (key,) = FOLDER.glob(".daskelm-*.pem")
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    address = next(word for word in workers()[0]["cmdline"] if word.startswith("tls://"))
    assert address.startswith("tls://10.88.0.1:")
    own = Security(tls_ca_file=str(key), tls_client_cert=str(key), tls_client_key=str(key))
    stranger = Security.temporary()
    stranger.tls_ca_file = str(key)
    with pytest.raises(OSError):
        Client(address, security=stranger, timeout=1)
    # Second, so that the refusal cannot have come from a scheduler that had closed.
    with Client(address, security=own, timeout=60) as client:
        assert client.nthreads()


def test_one_allocation(local_calls):
    job = submit(["--cpus-per-task=2", "--mem-per-cpu=1000M"], [*training("allocation"), *site()])
    eventually(lambda: n_members(FOLDER / "allocation") or job not in jobs())
    running = {worker["environ"]["SLURMD_NODENAME"]: worker for worker in workers()}
    assert set(running) == {"n1", "n2"}, log_of(job)
    for node, worker in running.items():
        assert option(worker, "--nthreads") == "2"
        # Half of the first node's 2000M is the client's.
        assert option(worker, "--memory-limit") == str(1000 * 2**20)
        assert list((WORK / f"scratch of {node}").glob("*/worker-*"))
    assert_private()
    assert "Started 2 workers in the allocation" in finish(job)
    assert not list(WORK.glob("scratch of */*/worker-*"))

    finish(submit([], ["predict", "allocation.delm", "cells.zarr", "-o", "allocation.tsv", *site()]))
    assert (FOLDER / "allocation.tsv").read_text() == local_calls


def test_the_commands_that_start_from_what_users_have():
    assert_annotates_matches_and_adapts(FOLDER, lambda arguments: finish(submit([], [*arguments, *site()])))


@pytest.mark.parametrize(
    ("size", "n_workers"),
    [
        ("--mem=3G", 1),
        ("--ntasks=3 --nodelist=n2 --mem=0", 3),
        # As when sbatch is called within another job.
        ("--ntasks=2 --mem=3G --export=ALL,SLURM_MEM_PER_CPU=500,SLURM_CPU_BIND=mask_cpu:0xf0", 2),
    ],
)
def test_any_way_to_size_the_job(size, n_workers, local_calls):
    assert f"Started {n_workers} worker" in finish(submit([], QUICK, size.split()))


def test_a_job_that_may_not_be_requeued_is_left_to_run(local_calls):
    job = submit(["--no-requeue"], training("unrequeued"))
    eventually(lambda: n_members(FOLDER / "unrequeued") or job not in jobs())
    call("scancel", "--batch", "--signal=USR1", job)
    assert "submitted with --no-requeue" in finish(job)


def test_the_time_limit_requeues(local_calls):
    job = submit([], [*training("requeued"), *site()])
    eventually(lambda: n_members(FOLDER / "requeued") >= 3 or job not in jobs())
    # Slurm looks at time limits only twice a minute. The workers are held, so that the run cannot end before it does.
    held = [
        child
        for p in psutil.process_iter(["cmdline"])
        if "distributed.cli.dask_worker" in p.info["cmdline"]
        for child in p.children()
    ]
    for process in held:
        process.suspend()
    minutes = int(field(job, "RunTime").split(":")[1])
    call("scontrol", "update", f"JobId={job}", f"TimeLimit={minutes + 3}")
    eventually(lambda: field(job, "Restarts") == "1" and field(job, "JobState") == "PENDING")
    n_saved = n_members(FOLDER / "requeued")
    assert 3 <= n_saved < N_MEMBERS
    assert not (FOLDER / "requeued.delm").exists()
    call("scontrol", "update", f"JobId={job}", "TimeLimit=20")
    log = finish(job)
    assert "The time limit is near; requeueing." in log
    assert f"with {n_saved} of {N_MEMBERS} members finished" in log
    assert (FOLDER / "requeued.delm").read_bytes() == (FOLDER / "local.delm").read_bytes()
    assert call("daskelm", "predict", "requeued.delm", "cells.zarr") == local_calls


def test_a_failing_command_fails_the_job_and_is_not_requeued():
    job = submit([], ["train", "missing.zarr", "--label", "label", "-o", "model.delm", "--checkpoint", "unused"])
    assert "missing.zarr" in finish(job, "FAILED")
    assert (field(job, "ExitCode"), field(job, "Restarts")) == ("2:0", "0")


def test_workers_that_cannot_start_are_an_error():
    assert "srun ended with code 127" in finish(submit([], ["demo", *site(python="/no/python")]), "FAILED")


def test_workers_as_jobs_of_which_one_ends_midway(local_calls):
    cluster = ["--jobqueue", "slurm", "--workers", "2", *site()]
    client = subprocess.Popen(["daskelm", *training("queued"), *cluster], stderr=subprocess.PIPE, text=True)
    eventually(lambda: n_members(FOLDER / "queued") or client.poll() is not None)
    (job,) = jobs()
    assert (field(job, "NumCPUs"), field(job, "MinMemoryNode")) == ("2", "2G")
    assert option(workers()[0], "--local-directory") == f"{WORK}/scratch of {field(job, 'BatchHost')}"
    assert_private()
    call("scancel", job)
    notices = client.communicate(timeout=600)[1]
    assert client.returncode == 0, notices
    assert "submitting another" in notices
    assert "Traceback" not in notices
    assert call("daskelm", "predict", "queued.delm", "cells.zarr", *cluster) == local_calls


def test_a_refused_job_is_an_error():
    message = call("daskelm", "demo", "--jobqueue", "slurm", *site(queue="missing"), expect=2, timeout=120)
    assert "sbatch refused the job" in message
    assert "invalid partition" in message
    assert "Traceback" not in message


def test_stopping_the_client_cancels_its_queued_jobs():
    options = site(**{"job-extra-directives": ["--hold"]})
    client = subprocess.Popen(["daskelm", "demo", "--jobqueue", "slurm", "--workers", "4", *options])
    eventually(lambda: len(jobs()) == 2)
    client.terminate()
    assert client.wait(120) == 143
    assert not jobs()
