"""Time a command, and watch the memory of every process that it starts. Linux only."""

import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import psutil

DASKELM = [sys.executable, "-m", "daskelm"]
SHARED = Path(os.environ.get("BENCH_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")


@dataclass
class Measured:
    seconds: float = 0
    largest: int = 0  # bytes: the highest resident size that any one process reached
    largest_worker: int = 0  # bytes: the same, among Dask's workers
    total: int = 0  # bytes: the highest sum over all the processes
    n_workers: int = 0  # ever started; more than were asked for means that one was restarted
    output: str = ""

    def __str__(self):
        return f"{self.seconds:6.1f} s, largest process {self.largest / 1e9:.2f} GB"


def measure(*command):
    measured, done = Measured(), threading.Event()
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    watcher = threading.Thread(target=_watch, args=(psutil.Process(process.pid), measured, done))
    watcher.start()
    measured.output, errors = process.communicate()
    measured.seconds = time.perf_counter() - start
    done.set()
    watcher.join()
    if process.returncode:
        raise RuntimeError(f"{command} exited with {process.returncode}:\n{errors[-3000:]}")
    return measured


def _watch(root, measured, done):
    workers = set()
    while not done.wait(0.2):
        with suppress(psutil.Error, OSError, TypeError):
            processes = [root, *root.children(recursive=True)]
            for process in processes:
                # The kernel's own high-water mark misses no peak between two looks.
                peak = 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
                measured.largest = max(measured.largest, peak)
                if "spawn_main" in " ".join(process.cmdline()):
                    workers.add(process.pid)
                    measured.largest_worker = max(measured.largest_worker, peak)
            measured.total = max(measured.total, sum(process.memory_info().rss for process in processes))
    measured.n_workers = len(workers)


def scratch():
    """A folder for the generated data, of which there is about 15 GB. BENCH_DIR keeps it between runs."""
    folder = Path(os.environ.get("BENCH_DIR") or Path(tempfile.gettempdir()) / "daskelm-bench")
    folder.mkdir(exist_ok=True)
    return folder


def run_named(benchmarks):
    """Run the benchmarks that the command line names, or all."""
    by_name = {benchmark.__name__: benchmark for benchmark in benchmarks}
    if not set(sys.argv[1:]) <= set(by_name):
        sys.exit(f"Choose among: {', '.join(by_name)}")
    processor = re.search(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[1]
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "dask", "zarr", "scikit-learn"))
    print(f"{processor}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB; {libraries}")
    for name in sys.argv[1:] or by_name:
        print(f"\n== {by_name[name].__doc__}", flush=True)
        by_name[name]()
