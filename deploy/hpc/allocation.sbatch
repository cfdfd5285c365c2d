#!/usr/bin/env bash
# Runs one daskelm command across an allocation, and requeues it at the time limit if it has a checkpoint:
#
#   sbatch --nodes 2 --ntasks-per-node 4 --mem-per-cpu 4G allocation.sbatch \
#       train cells.zarr --label cell_type -o model.delm --checkpoint checkpoint
#
# Each task is a worker. Nodes, tasks, CPUs and memory are left to sbatch's options, because Slurm refuses a job that
# asks for one of them in two ways. An option overrides its line below.
#SBATCH --job-name=daskelm
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

# A stage that is longer than the time limit would otherwise be tried for ever.
most_requeues=10

# Load modules or activate daskelm's environment here, if sbatch is not called from within it.

has_checkpoint=false
for argument; do
    case $argument in --checkpoint | --checkpoint=*) has_checkpoint=true ;; esac
done

# In the background, because bash runs a trap only between commands.
daskelm "$@" --allocation &
client=$!

# Every finished stage and member is in the checkpoint already, so there is nothing to save but to stop in good order.
# shellcheck disable=SC2329 # the trap calls it
requeue() {
    if ! $has_checkpoint || [ "${SLURM_RESTART_COUNT:-0}" -ge $most_requeues ]; then
        echo "The time limit is near. Not requeueing: that takes --checkpoint, and at most $most_requeues times." >&2
        return
    fi
    if [[ $(scontrol show job "$SLURM_JOB_ID") == *" Requeue=0 "* ]]; then
        echo "The time limit is near. Not requeueing: the job was submitted with --no-requeue." >&2
        return
    fi
    kill -TERM "$client"
    wait "$client" && exit 0
    echo "The time limit is near; requeueing." >&2
    scontrol requeue "$SLURM_JOB_ID"
    exit 1
}
trap requeue USR1

# The signal ends a wait, though the client may go on.
while kill -0 "$client" 2>/dev/null; do
    wait "$client"
done
wait "$client"
