#!/usr/bin/env bash
# Install what the deployment checks need: install.sh TOOLS lint|all.
# Everything goes into the folder TOOLS, except Debian's packages. A step that has finished is not repeated.
set -euo pipefail

mkdir -p "$1"
tools=$(realpath "$1")
repository=$(realpath "$(dirname "$0")/../..")

conda_tools() {
    local prefix=$tools/$1
    shift
    [ "$(cat "$prefix/.installed" 2>/dev/null)" != "$*" ] || return 0
    rm -rf "$prefix"
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@"
    echo "$*" >"$prefix/.installed"
}

python_tools() {
    local prefix=$tools/$1 stamp
    shift
    stamp="$* $(cksum <"$repository/pyproject.toml")"
    [ "$(cat "$prefix/.installed" 2>/dev/null)" != "$stamp" ] || return 0
    "${PYTHON:-python3}" -m venv "$prefix"
    "$prefix/bin/python" -m pip install --quiet "$@"
    echo "$stamp" >"$prefix/.installed"
}

debian_packages() {
    local package missing=()
    for package; do
        [ "$(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
            missing+=("$package")
    done
    [ ${#missing[@]} != 0 ] || return 0
    apt-get update --quiet
    DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends "${missing[@]}"
}

# The image is built on a Debian made here, so that the tests need no container registry.
base_system() {
    local mirror
    [ ! -f "$tools/rootfs.installed" ] || return 0
    rm -rf "$tools/rootfs"
    apt-get update --quiet
    # shellcheck disable=SC2016 # apt expands it
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' 'Origin: Debian' | sed -n 1p)
    unshare --mount debootstrap --variant=minbase --include=python3,python3-venv bookworm "$tools/rootfs" "$mirror" >/dev/null
    rm -f "$tools"/rootfs/var/cache/apt/archives/*.deb
    touch "$tools/rootfs.installed"
}

# What the image needs to install daskelm from the checkout.
wheels() {
    [ "$repository/pyproject.toml" -nt "$tools/wheels/.installed" ] || return 0
    rm -rf "$tools/wheels"
    "$tools/python/bin/python" -m pip wheel --quiet --wheel-dir "$tools/wheels" "${repository}[dashboard,report,s3]" \
        prometheus-client hatchling
    rm "$tools"/wheels/daskelm-*.whl
    touch "$tools/wheels/.installed"
}

conda_tools lint kubernetes-helm shellcheck
python_tools schemas kubernetes-validate
[ "$2" = all ] || exit 0

if [ "$(id -u)" != 0 ]; then
    echo "The deployment tests make namespaces and run containers, so they need root." >&2
    exit 1
fi
command -v npm >/dev/null || debian_packages npm
debian_packages buildah catatonit chromium conntrack containerd containernetworking-plugins debootstrap iproute2 \
    iptables munge openssl python3-venv runc slurm-client slurmctld slurmd
base_system
conda_tools kubernetes kubernetes-server kubernetes-node kubernetes-client etcd
conda_tools dns coredns
conda_tools servers minio-server apptainer
# Debian's Python, which the hub's users can run and whose wheels fit the image.
PYTHON=/usr/bin/python3 python_tools python --editable "${repository}[dashboard,hpc,report,s3]" pytest playwright dask-kubernetes \
    jupyterhub jupyterlab jupyter-server-proxy ipywidgets dask-gateway 'dask-gateway-server[local]'
wheels
[ -x "$tools/proxy/node_modules/.bin/configurable-http-proxy" ] ||
    npm install --silent --prefix "$tools/proxy" configurable-http-proxy
