#!/usr/bin/env bash
# sandbox.sh [--user] COMMAND...: run a command with its own network, mounts, processes, host name and cgroups.
# No link leads out, so test servers are open to nobody, and all that the command started ends with it.
# --user adds a user namespace, without which the kubelet insists on changing the whole machine's kernel settings.
set -euo pipefail

cgroups=/sys/fs/cgroup

if [ "$1" = --inside ]; then
    shift
    mount -t tmpfs -o mode=755 tmpfs /run
    mount -t sysfs sysfs /sys
    mount -t tmpfs tmpfs $cgroups
    while IFS=: read -r _ controllers _; do
        folder=$cgroups/$(sed 's/^name=//; s/^$/unified/' <<<"$controllers")
        mkdir "$folder"
        case $controllers in
        "") mount -t cgroup2 none "$folder" ;;
        name=*) mount -t cgroup -o "none,$controllers" none "$folder" ;;
        *) mount -t cgroup -o "$controllers" none "$folder" ;;
        esac
    done </proc/self/cgroup
    for settings in /proc/sys/vm /proc/sys/kernel; do
        mount --bind -o ro $settings $settings
    done
    hostname localhost
    ip link set lo up
    # The pods' bridge. Slurm, too, resolves no name while loopback is the only interface.
    ip link add br0 type bridge
    ip address add 10.88.0.1/24 dev br0
    ip link set br0 up
    for name in $(compgen -e); do
        case ${name,,} in *_proxy) unset "$name" ;; esac
    done
    DASKELM_SANDBOX=1 exec "$@"
fi

if [ -f $cgroups/cgroup.controllers ]; then
    echo "The sandbox needs cgroup v1, and this machine has only v2." >&2
    exit 1
fi
user=()
if [ "$1" = --user ]; then
    user=(--user)
    shift
fi

groups=()
# shellcheck disable=SC2329 # the trap calls it
clean_up() {
    [ -z "${child:-}" ] || kill -KILL "$child" 2>/dev/null || true
    # A cgroup can be removed only once its last process is gone.
    for group in "${groups[@]}"; do
        for _ in {1..40}; do
            find "$group" -depth -type d -delete 2>/dev/null && break
            sleep 0.5
        done
    done
}
trap clean_up EXIT

while IFS=: read -r _ controllers path; do
    group=$cgroups/$(sed 's/^name=//; s/^$/unified/' <<<"$controllers")${path%/}/daskelm-$$
    mkdir "$group"
    groups+=("$group")
    if [ "$controllers" = cpuset ]; then
        for file in cpuset.cpus cpuset.mems; do cat "$group/../$file" >"$group/$file"; done
    fi
done </proc/self/cgroup

(
    for group in "${groups[@]}"; do echo $BASHPID >"$group/cgroup.procs"; done
    exec unshare "${user[@]}" sh -c 'until grep -q . /proc/self/gid_map; do sleep 0.1; done; exec "$@"' - \
        unshare --cgroup --net --mount --pid --uts --ipc --fork --kill-child --mount-proc \
        catatonit -- "$0" --inside "$@"
) &
child=$!
if [ ${#user[@]} != 0 ]; then
    while [ "$(readlink /proc/$child/ns/user)" = "$(readlink /proc/$$/ns/user)" ]; do sleep 0.1; done
    for map in uid_map gid_map; do echo "0 0 65536" >/proc/$child/$map; done
fi
status=0
wait $child || status=$?
child=
exit $status
