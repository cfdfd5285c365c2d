"""A Kubernetes cluster of one node, from its own programs. They share one token, which only the sandbox makes safe."""

import json
import os
import secrets

from sandboxed import BRIDGE, IMAGES, WORK, call, eventually, serve

PODS, SERVICES = "10.88.0.0/24", "10.96.0.0/24"
KEY, CERTIFICATE, KUBECONFIG = WORK / "key.pem", WORK / "certificate.pem", WORK / "kubeconfig"


def start():
    os.environ |= {name: str(WORK / "cache") for name in ("KUBECACHEDIR", "HELM_CACHE_HOME", "HELM_CONFIG_HOME")}
    os.environ["KUBECONFIG"] = str(KUBECONFIG)
    _start_runtime()
    _start_control_plane()
    _start_node()


def _write(name, content):
    (WORK / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return WORK / name


def _start_runtime():
    for folder in ("lib", "log"):
        (WORK / folder).mkdir()
        call("mount", "--bind", WORK / folder, f"/var/{folder}")
    call("mount", "--make-rshared", "/")
    (WORK / "cni").mkdir()
    addresses = {"type": "host-local", "subnet": PODS, "routes": [{"dst": SERVICES}]}
    bridge = {"type": "bridge", "bridge": "br0", "isGateway": True, "hairpinMode": True, "ipam": addresses}
    _write("cni/pods.conflist", {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]})
    settings = f"""
        version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "localhost/pause:test"
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{WORK}/cni"}}
    """
    serve("containerd", "--config", _write("containerd.toml", settings))
    eventually(lambda: os.path.exists("/run/containerd/containerd.sock"))
    for name in ("pause", "daskelm"):
        call("ctr", "--namespace", "k8s.io", "images", "import", IMAGES / f"{name}.tar")


def _start_control_plane():
    names = f"subjectAltName=IP:{BRIDGE},IP:10.96.0.1"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    call(*request.split(), "-keyout", KEY, "-out", CERTIFICATE, "-addext", names)
    token = secrets.token_hex()
    for setting in (
        f"set-cluster test --server https://{BRIDGE}:6443 --certificate-authority {CERTIFICATE}",
        f"set-credentials test --token {token}",
        "set-context test --cluster test --user test --namespace lab",
        "use-context test",
    ):
        call("kubectl", "config", *setting.split())
    # On a disk that others keep busy, its writes would time out.
    serve("etcd", "--data-dir", "/run/etcd")
    serve(
        *f"""kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address {BRIDGE} --advertise-address {BRIDGE}
        --tls-cert-file {CERTIFICATE} --tls-private-key-file {KEY} --authorization-mode RBAC
        --token-auth-file {_write("tokens", f"{token},admin,1,system:masters")} --service-cluster-ip-range {SERVICES}
        --service-account-issuer https://kubernetes.default.svc --service-account-key-file {CERTIFICATE}
        --service-account-signing-key-file {KEY} --kubelet-preferred-address-types InternalIP""".split()
    )
    eventually(lambda: call("kubectl", "get", "--raw", "/readyz", expect=None) == "ok")
    alone = f"--kubeconfig {KUBECONFIG} --secure-port 0 --leader-elect=false"
    serve("kube-scheduler", *alone.split())
    serve(
        *f"""kube-controller-manager {alone} --flex-volume-plugin-dir {WORK}/flex --root-ca-file {CERTIFICATE}
        --service-account-private-key-file {KEY} --node-monitor-grace-period 10m""".split()
    )


def _start_node():
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": BRIDGE,
        "authentication": {"anonymous": {"enabled": True}},
        "authorization": {"mode": "AlwaysAllow"},
        "featureGates": {"KubeletInUserNamespace": True},
        "oomScoreAdj": 0,
        "resolvConf": "",
        "clusterDNS": [BRIDGE],
        "clusterDomain": "cluster.local",
        "volumePluginDir": f"{WORK}/flex",
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
    }
    node = ["--kubeconfig", KUBECONFIG, "--hostname-override", "node"]
    serve("kubelet", *node, "--config", _write("kubelet.json", kubelet), "--node-ip", BRIDGE)
    call("ip", "route", "add", SERVICES, "dev", "br0")
    # Zeros leave the kernel's settings as they are.
    unchanged = ["conntrack-max-per-core", "conntrack-tcp-timeout-established", "conntrack-tcp-timeout-close-wait"]
    serve("kube-proxy", *node, "--cluster-cidr", PODS, "--oom-score-adj=0", *(f"--{name}=0" for name in unchanged))
    zone = f"cluster.local {{\n bind {BRIDGE}\n kubernetes {{\n  kubeconfig {KUBECONFIG} test\n }}\n}}\n"
    serve("coredns", "-conf", _write("Corefile", zone))
    for condition in ("create", "condition=Ready"):
        call("kubectl", "wait", f"--for={condition}", "node/node", "--timeout=300s")
