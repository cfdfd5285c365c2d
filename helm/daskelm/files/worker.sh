#!/bin/sh
# Dask's own reading of a container's limits is not reliable, so Kubernetes passes them in.
set -eu

# The nanny, and the hook that retires the worker, live in the same container.
memory=$((MEMORY_LIMIT_MIB - 256))
if [ "$memory" -lt 256 ]; then
    echo "worker.resources.limits.memory is ${MEMORY_LIMIT_MIB}Mi; it must be at least 512Mi." | tee /dev/termination-log
    exit 1
fi
exec dask worker "$DASK_SCHEDULER_ADDRESS" --name "$POD_NAME" --host "$POD_IP" --worker-port 8788 --nanny-port 8789 \
    --nthreads "$CPU_LIMIT" --memory-limit "${memory}MiB" --no-dashboard --dashboard-address :8787
