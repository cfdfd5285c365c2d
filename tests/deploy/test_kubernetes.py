"""The chart and the operator's manifest, with real pods under Pod Security `restricted`.

The tests follow one release from its installation to its removal, so they run in order.
"""

import base64
import json
import os
import secrets
from importlib.resources import files

import kubernetes_node
import pytest
import s3fs
import yaml
from distributed import Client, Security
from sandboxed import (
    BRIDGE,
    N_MEMBERS,
    REPOSITORY,
    SETTINGS,
    WORK,
    assert_annotates_matches_and_adapts,
    call,
    eventually,
    fetch,
    n_members,
    serve,
    train_locally,
)

CHART, DATA = REPOSITORY / "helm/daskelm", WORK / "data"
IMAGE = "localhost/daskelm:test"
VALUES = {
    "image": {"repository": "localhost/daskelm", "tag": "test", "pullPolicy": "Never"},
    "worker": {"resources": {"requests": {"cpu": "250m"}, "limits": {"cpu": 1, "memory": "1536Mi"}}},
    "storage": {"existingClaim": "daskelm-data"},
}
TRAINING = {"command": "train", "label": "label", "extraArgs": SETTINGS}
# Neither Kubernetes nor a shell may make anything of this name.
MODEL = "it's $(HOME).delm"


def kubectl(*arguments, **options):
    return call("kubectl", *arguments, **options)


def get(*arguments):
    return json.loads(kubectl("get", *arguments, "--output=json"))


def pods(component):
    return get("pods", "--selector", f"app.kubernetes.io/component={component}")["items"]


def upgrade(**values):
    options = ["--install", "--wait", "--timeout=8m", "--values=-"]
    return call("helm", "upgrade", "daskelm", CHART, *options, input=json.dumps(VALUES | values))


def finished_job():
    """Its status, and the log of the pod that succeeded."""

    def ended():
        (job,) = get("jobs")["items"]
        return any(c["type"] in ("Complete", "Failed") for c in job["status"].get("conditions", [])) and job["status"]

    status = eventually(ended, 600)
    logs = {pod["status"]["phase"]: kubectl("logs", pod["metadata"]["name"]) for pod in pods("job")}
    assert status.get("succeeded") == 1, logs
    return status, logs["Succeeded"]


def credentials():
    return {name: base64.b64decode(text).decode() for name, text in get("secret/daskelm-tls")["data"].items()}


def service(name):
    return get(f"service/{name}")["spec"]["clusterIP"]


def connect(keys, timeout=120):
    security = Security(tls_ca_file=keys["ca.crt"], tls_client_cert=keys["tls.crt"], tls_client_key=keys["tls.key"])
    return Client(f"tls://{service('daskelm-scheduler')}:8786", security=security, timeout=timeout)


def registered(client):
    return {worker["name"]: worker | {"at": at} for at, worker in client.scheduler_info()["workers"].items()}


@pytest.fixture(scope="module", autouse=True)
def namespace():
    kubernetes_node.start()
    kubectl("create", "namespace", "lab")
    kubectl("label", "namespace", "lab", *(f"pod-security.kubernetes.io/{m}=restricted" for m in ("enforce", "warn")))
    kubectl("wait", "--for=create", "serviceaccount/default", "--timeout=120s")
    kubectl("create", "serviceaccount", "reader")
    DATA.mkdir()
    DATA.chmod(0o777)
    size = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    for kind, spec in {
        "PersistentVolume": {"capacity": {"storage": "1Gi"}, "hostPath": {"path": str(DATA)}},
        "PersistentVolumeClaim": {"resources": {"requests": {"storage": "1Gi"}}},
    }.items():
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": {"name": "daskelm-data"}, "spec": size | spec}
        kubectl("apply", "--filename=-", input=json.dumps(manifest))


@pytest.fixture(autouse=True)
def keep_the_state(request):
    """For whoever looks into a failure, once the cluster is gone."""
    yield
    state = kubectl("get", "pods,jobs,events", expect=None)
    for pod in kubectl("get", "pods", "--output=name").split():
        state += f"\n{pod}\n{kubectl('logs', pod, '--tail=60', expect=None)}"
    (WORK / f"{request.node.name}.log").write_text(state)


@pytest.fixture(scope="module")
def local_calls():
    return train_locally(DATA)


def test_the_namespace_refuses_an_ordinary_pod():
    assert "violates PodSecurity" in kubectl("run", "plain", "--image", IMAGE, expect=1)


@pytest.mark.parametrize("values", ["everything", "open"])
def test_the_server_accepts_the_optional_parts(values):
    options = ["--values", REPOSITORY / f"tests/deploy/values/{values}.yaml"]
    options += ["--set", "image.repository=unused,podMonitor.enabled=false"]
    manifests = call("helm", "template", "a-release-with-as-long-a-name-as-helm-will-ever-allow", CHART, *options)
    kubectl("apply", "--server-side", "--dry-run=server", "--warnings-as-errors", "--filename=-", input=manifests)


def test_installing_and_helm_test():
    assert "tls://daskelm-scheduler:8786" in upgrade()
    assert "Pruned vote" in call("helm", "test", "daskelm", "--logs", "--timeout=8m")
    assert {item["spec"]["type"] for item in get("services")["items"]} == {"ClusterIP"}
    with connect(credentials()) as client:
        client.wait_for_workers(2, 120)
        assert [(w["nthreads"], w["memory_limit"]) for w in registered(client).values()] == [(1, 1280 * 2**20)] * 2
        assert set(client.run(os.getuid).values()) == {1000}
        assert set(client.run(os.getenv, "MALLOC_TRIM_THRESHOLD_").values()) == {str(2**27)}
    dashboard = f"http://{service('daskelm-dashboard')}:8787"
    assert "bokeh" in fetch(f"{dashboard}/status")
    assert "dask_scheduler_workers" in fetch(f"{dashboard}/metrics")
    assert "dask_worker_tasks" in fetch(f"http://{pods('worker')[0]['status']['podIP']}:8787/metrics")


def test_a_client_without_the_certificate_is_turned_away():
    keys, other = credentials(), Security.temporary()
    with connect(keys) as client:
        assert client.submit(sum, [1, 2]).result() == 3
    # It trusts the scheduler, so it is the scheduler that refuses.
    with pytest.raises(OSError):
        connect(keys | {"tls.crt": other.tls_client_cert, "tls.key": other.tls_client_key}, timeout=5)
    address = f"tcp://{service('daskelm-scheduler')}:8786"
    assert "TLS settings" in call("daskelm", "demo", "--scheduler", address, "--wait", 5, expect=2)


def test_a_deleted_worker_hands_over_what_it_holds():
    with connect(credentials()) as client:
        name, worker = registered(client).popitem()
        # Unlike a task's result, this cannot be computed again.
        only_copy = client.scatter("only copy", workers=[worker["at"]])
        kubectl("delete", "pod", name)
        assert name not in registered(client)
        assert only_copy.result(60) == "only copy"
        client.wait_for_workers(2, 300)


def test_the_job_gives_the_local_labels_though_a_worker_is_deleted(local_calls):
    keys, scheduler = credentials(), pods("scheduler")[0]["metadata"]["uid"]
    job = {"data": "/data/cells.zarr", "model": f"/data/{MODEL}"}
    upgrade(job=TRAINING | job | {"checkpoint": "/data/checkpoint"})
    eventually(lambda: n_members(DATA / "checkpoint"))
    with connect(keys) as client:
        name = next(iter(registered(client)))
        kubectl("delete", "pod", name, "--grace-period=1")
        eventually(lambda: name not in registered(client), every=0.1)
        assert n_members(DATA / "checkpoint") < N_MEMBERS
    assert not finished_job()[0].get("failed")
    assert (DATA / MODEL).exists()

    upgrade(job=job | {"command": "predict", "output": "/data/calls.tsv"})
    finished_job()
    assert (DATA / "calls.tsv").read_text() == local_calls
    assert (credentials(), pods("scheduler")[0]["metadata"]["uid"]) == (keys, scheduler)


def test_a_retried_job_resumes_from_its_checkpoint_on_s3(local_calls):
    key, secret, endpoint = "tester", secrets.token_hex(), f"http://{BRIDGE}:9000"
    server = {"MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    options = ["--address", f"{BRIDGE}:9000", "--certs-dir", WORK / "certs", WORK / "s3"]
    serve("minio", "server", *options, env=os.environ | server)
    eventually(lambda: fetch(f"{endpoint}/minio/health/cluster"))
    variables = {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret, "AWS_ENDPOINT_URL": endpoint}
    variables |= {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
    os.environ |= variables
    bucket = s3fs.S3FileSystem(use_listings_cache=False)
    bucket.mkdir("lab")
    bucket.put(str(DATA / "cells.zarr"), "lab/cells.zarr", recursive=True)
    kubectl("create", "secret", "generic", "s3", *(f"--from-literal={name}={x}" for name, x in variables.items()))

    upgrade(storage={"s3Secret": "s3"})
    eventually(lambda: len(pods("worker")) == 2)
    values = {"storage": {"s3Secret": "s3"}, "job": TRAINING | {"data": "s3://lab/cells.zarr", "model": "s3://lab/m"}}
    upgrade(**values)
    eventually(lambda: len(bucket.glob("lab/m.checkpoint-*/member-*")) >= 3)
    kubectl("delete", "pod", pods("job")[0]["metadata"]["name"])
    assert not bucket.exists("lab/m")
    status, log = finished_job()
    assert status["failed"] == 1
    assert "Resuming from s3://lab/m.checkpoint-" in log
    assert call("daskelm", "predict", "s3://lab/m", DATA / "cells.zarr") == local_calls

    job = get("jobs")["items"][0]["metadata"]["uid"]
    upgrade(**values)
    assert [item["metadata"]["uid"] for item in get("jobs")["items"]] == [job]


def test_an_upgrade_that_replaces_every_pod_keeps_the_certificates():
    keys, before = credentials(), {pod["metadata"]["name"] for pod in pods("scheduler") + pods("worker")}
    limits = {"requests": {"cpu": "250m"}, "limits": {"cpu": "1500m", "memory": "2G"}}
    upgrade(worker={"replicas": 1, "resources": limits}, env=[{"name": "TZ", "value": "UTC"}])
    eventually(lambda: not before & {pod["metadata"]["name"] for pod in pods("scheduler") + pods("worker")})
    with connect(keys) as client:
        client.wait_for_workers(1, 300)
        assert [(w["nthreads"], w["memory_limit"]) for w in registered(client).values()] == [(2, (1908 - 256) * 2**20)]
    call("helm", "test", "daskelm", "--timeout=8m")


def test_uninstalling():
    call("helm", "uninstall", "daskelm", "--wait")
    eventually(lambda: not pods("scheduler") + pods("worker"))
    assert "NotFound" in kubectl("get", "secret/daskelm-tls", expect=1)


def test_the_operators_manifest(local_calls):
    definitions = files("dask_kubernetes") / "operator/deployment/helm/dask-kubernetes-operator/crds"
    kubectl("apply", "--server-side", "--filename", definitions)
    # Not `kubectl wait`, which fails on a definition that has no conditions yet.
    eventually(lambda: "No resources found" in kubectl("get", "daskclusters,daskworkergroups", expect=None))
    serve("kopf", "run", "--module", "dask_kubernetes.operator.controller", "--standalone", "--all-namespaces")
    # As docs/kubernetes.md has it.
    call(
        *"openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=daskelm -keyout tls.key -out tls.crt".split(),
        cwd=WORK,
    )
    keys = ["--from-file=tls.key", "--from-file=tls.crt", "--from-file=ca.crt=tls.crt"]
    kubectl("create", "secret", "generic", "daskelm-tls", *keys, cwd=WORK)
    manifest = (REPOSITORY / "deploy/kubernetes/daskcluster.yaml").read_text()
    image = next(yaml.safe_load_all(manifest))["spec"]["worker"]["spec"]["containers"][0]["image"]
    kubectl("apply", "--filename=-", input=manifest.replace(image, IMAGE))

    kubectl("wait", "--for=create", "service/daskelm-scheduler", "--timeout=300s")
    with connect(credentials(), timeout=300) as client:
        client.wait_for_workers(2, 300)
    worker = get("pods", "--selector", "dask.org/component=worker")["items"][0]["metadata"]["name"]
    command = "daskelm predict /data/local.delm /data/cells.zarr --scheduler tls://daskelm-scheduler:8786"
    assert kubectl("exec", worker, "--", *command.split()) == local_calls

    in_pod, scheduler = ["exec", worker, "--", "env", "--chdir=/data", "daskelm"], command.split()[-2:]
    assert_annotates_matches_and_adapts(DATA, lambda arguments: kubectl(*in_pod, *arguments, *scheduler))
