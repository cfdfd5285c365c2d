"""A cluster whose workers are jobs of a batch system, submitted through dask-jobqueue."""

import logging
import math
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask.config
from dask.utils import parse_bytes, parse_timedelta
from distributed import Client
from distributed.core import Status
from tornado.ioloop import PeriodicCallback

from daskelm._clusters import launching
from daskelm._clusters.launching import Site
from daskelm._clusters.local import announce, undisturbed
from daskelm._clusters.openssl import isolate_cluster
from daskelm._errors import ClusterError, DataError
from daskelm._files import writing
from daskelm._host import LEAST_WORKER_MEMORY
from daskelm._plan.memory import Capacity
from daskelm._runtime.contact import patience

logger = logging.getLogger(__name__)


class JobQueue:
    def __init__(self, system: str, site: Site, n_workers: int | None) -> None:
        import dask_jobqueue

        self.system, self.site = system, site
        self._cluster_class = getattr(dask_jobqueue, f"{system.upper()}Cluster")
        if not site["cores"] or not site["memory"]:
            raise DataError(
                f"--jobqueue needs the cores and memory of one job. Set them under jobqueue.{system} in a --site file."
            )
        # As in a local cluster, a worker has one thread unless more are asked for.
        self.n_processes = site["processes"] or site["cores"]
        if self.n_processes > site["cores"]:
            raise DataError(f"The site asks for {self.n_processes} processes on {site['cores']} cores. Ask for fewer.")
        try:
            memory = parse_bytes(site["memory"]) // self.n_processes
        except (ValueError, AttributeError):
            memory = 0
        if memory < LEAST_WORKER_MEMORY:
            raise DataError(
                f"The site's memory is {site['memory']!r}; it must be a size such as 16GB, with at least 250MB for "
                f"each of a job's {self.n_processes} workers."
            )
        self.n_jobs = math.ceil((n_workers or 1) / self.n_processes)
        self.capacity = Capacity(self.n_jobs * self.n_processes, site["cores"] // self.n_processes, memory, True)

    def job_script(self) -> str:
        """What each job runs, but for the address, the name and the key, which are new in each run."""
        options = self._job_options(os.path.join(launching.key_folder(self.site), ".daskelm-KEY.pem"))
        # dask-jobqueue creates the log folder as it writes the script.
        with self._configured(), writing(self.site["log-directory"] or "."):
            return self._cluster_class.job_cls("tls://SCHEDULER:PORT", name="NAME", **options).job_script()

    @contextmanager
    def cluster(self, dashboard: str | None) -> Iterator[Client]:
        submit = self._cluster_class.job_cls.submit_command
        if not shutil.which(submit):
            raise ClusterError(f"--jobqueue {self.system} needs {submit}, which is not on PATH. Run on a login node.")
        if folder := self.site["log-directory"]:
            with writing(folder):
                os.makedirs(folder, exist_ok=True)
        refusals: list[str] = []

        def check() -> None:
            if refusals:
                raise ClusterError(f"{submit} refused the job: {refusals[0]} Check the site's settings.")

        with (
            self._configured(),
            launching.private_key(self.site) as (security, key_file),
            undisturbed(
                self._cluster_class,
                job_cls=_job_class(self._cluster_class.job_cls, refusals),
                security=security,
                scheduler_options=launching.scheduler_options(self.site, security, dashboard),
                **self._job_options(key_file),
            ) as cluster,
            undisturbed(Client, cluster) as client,
        ):
            isolate_cluster(client)
            cluster.scale(jobs=self.n_jobs)
            announce(f"Submitting {self.n_jobs} job{'s' * (self.n_jobs > 1)} of workers", client)
            if not launching.await_workers(client, 1, patience(), check):
                raise ClusterError(
                    f"No worker joined within {patience():g} s. If the jobs were still queued, raise --wait; if they "
                    "ran, their logs say why."
                )
            watch = PeriodicCallback(_Replacer(cluster, self.n_jobs), 1000)
            cluster.loop.add_callback(watch.start)
            try:
                yield client
            finally:
                cluster.loop.add_callback(watch.stop)

    def _configured(self) -> dask.config.set:
        return dask.config.set({f"jobqueue.{self.system}": self.site})

    def _job_options(self, key_file: str) -> dict[str, Any]:
        return {
            "processes": self.n_processes,
            "protocol": "tls",
            "python": launching.worker_python(self.site),
            "local_directory": launching.scratch_word(self.site),
            "worker_extra_args": launching.worker_arguments(self.site, key_file),
        }


def _job_class(base: Any, refusals: list[str]) -> Any:
    class Job(base):
        def __init__(self, *arguments: Any, security: Any, **options: Any) -> None:
            """The key is among the worker's arguments already. dask-jobqueue would add its path without quotes."""
            super().__init__(*arguments, **options)

        async def start(self) -> None:
            """Jobs are submitted in the background, where an error would only be a traceback in the log."""
            try:
                await super().start()
            except (RuntimeError, ValueError, OSError) as error:
                reason = " ".join(str(error).rpartition("stderr:")[2].split()).rstrip(".") + "."
                refusals.append(reason)
                logger.warning("A job of workers was refused: %s", reason)
                self.status = Status.running

    return Job


class _Replacer:
    """Submits a new job for each whose workers came and have gone, as they do at the job's time limit.

    Dask's adaptive scaling does so only for jobs of one worker.
    """

    def __init__(self, cluster: Any, n_jobs: int) -> None:
        self.cluster, self.n_jobs = cluster, n_jobs
        self.last_seen: dict[str, float] = {}
        # A worker that is restarted within its job is away for a moment too.
        self.grace = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))

    def __call__(self) -> None:
        now = time.monotonic()
        names = {str(worker.name) for worker in self.cluster.scheduler.workers.values()}
        present = names | {name.rpartition("-")[0] for name in names}
        for job in list(self.cluster.worker_spec):
            if job in present:
                self.last_seen[job] = now
            elif now - self.last_seen.get(job, now) > self.grace:
                logger.warning("A job of workers has ended; submitting another.")
                del self.cluster.worker_spec[job], self.last_seen[job]
                # Dask would give the new job the old one's name, and so take it for running.
                self.cluster.worker_spec[f"{job}r"] = self.cluster.new_spec
                self.cluster.scale(jobs=self.n_jobs)
