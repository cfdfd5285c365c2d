"""Before a worker's pod is stopped, have the scheduler copy the results that only this worker holds to others."""

import os
from contextlib import suppress

from distributed import Client

# Without a scheduler, as when the release is uninstalled, there is nothing to save.
with suppress(OSError), Client(timeout=10) as client:
    # The worker is left for Kubernetes to stop: a container that ended now would take this hook with it.
    client.retire_workers(names=[os.environ["POD_NAME"]], close_workers=False, remove=False)
