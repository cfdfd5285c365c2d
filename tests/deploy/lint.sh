#!/usr/bin/env bash
# lint.sh TOOLS: the checks of the chart, the manifests and the scripts that need no server.
set -euo pipefail

tools=$(realpath "$1")
PATH=$tools/lint/bin:$tools/schemas/bin:$PATH
cd "$(dirname "$0")/../.."
chart=helm/daskelm
image=--set=image.repository=example.org/daskelm
rendered=$(mktemp --suffix .yaml)
trap 'rm "$rendered"' EXIT

shellcheck .ci/run deploy/hpc/*.sbatch $chart/files/*.sh tests/deploy/*.sh

for values in $chart/values.yaml deploy/jupyterhub/daskelm-values.yaml tests/deploy/values/*.yaml; do
    helm lint --strict --quiet $chart $image --values "$values"
    # A PodMonitor is no part of Kubernetes, so there is no schema for it here.
    helm template test $chart $image --values "$values" --set podMonitor.enabled=false >"$rendered"
    kubernetes-validate --strict --quiet "$rendered"
done

# The JupyterHub chart and the operator's schema are not at hand.
python -c 'import sys, yaml; [list(yaml.safe_load_all(open(name))) for name in sys.argv[1:]]' \
    deploy/jupyterhub/values.yaml deploy/kubernetes/daskcluster.yaml

refused() {
    local expected=$1 message
    shift
    if message=$(helm template test $chart "$@" 2>&1) || [[ $message != *"$expected"* ]]; then
        echo "The chart should have refused $* with a word about $expected." >&2
        exit 1
    fi
}
refused repository
refused replica $image --set worker.replica=3
refused memory $image --set worker.resources.limits.memory=null
refused label $image --set job.command=train,job.data=s3://lab/cells.zarr,job.model=s3://lab/model.delm
refused model $image --set job.command=train,job.data=s3://lab/cells.zarr,job.model=model.delm,job.label=type
refused existingClaim $image --set job.command=train,job.data=/data/cells.zarr,job.model=/data/model.delm,job.label=type
refused host $image --set ingress.enabled=true
refused runAsUser $image --set podSecurityContext.runAsUser=0

# An upgrade must not wait for a spare GPU, however the workers ask for theirs.
for gpu in device=cuda 'worker.resources.limits.nvidia\.com/mig-1g\.10gb=1'; do
    helm template test $chart $image --set "$gpu" --show-only templates/workers.yaml >"$rendered"
    kubernetes-validate --strict --quiet "$rendered"
    if ! grep -q 'maxSurge: 0' "$rendered"; then
        echo "With $gpu, a new worker would wait for a GPU that an old one holds." >&2
        exit 1
    fi
done

# names RELEASE: every name of an object, and of one that is referred to.
names() {
    helm template "$1" $chart $image --values tests/deploy/values/everything.yaml |
        sed -nE 's/^  name: //p; s/.*(configMap|service): \{name: ([^,}]*).*/\2/p; s/.*tls:\/\/([^:]*):8786.*/\1/p'
}
long=$(printf 'a%.0s' {1..32})
for release in lab.v2 2024 1.daskelm "$long.b" "9$long-${long:13}" "$long.${long:12}"; do
    found=$(names "$release")
    if grep -vE '^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$' <<<"$found"; then
        echo "The release $release gives the names above, which Kubernetes refuses." >&2
        exit 1
    fi
done
[ "$(names lab.v2)" != "$(names lab-v2)" ]
# An upgrade must find the objects of a running release.
[[ $(names lab) == *lab-daskelm-scheduler* ]]
[[ $(names "${long}b.c") == *"${long}b-$(printf %s "${long}b.c-daskelm" | sha256sum | cut -c-6)-scheduler"* ]]
echo "The chart and the scripts pass."
