"""What the deployment files must agree on. tests/deploy lints and runs them."""

import re
import tomllib

import yaml
from helpers import ROOT


def document(path):
    return next(yaml.safe_load_all((ROOT / path).read_text()))


def test_the_hub_the_pods_and_the_images_have_the_same_ids():
    pods = document("helm/daskelm/values.yaml")["podSecurityContext"]
    user, group = pods["runAsUser"], pods["runAsGroup"]
    hub = document("deploy/jupyterhub/values.yaml")
    assert (hub["singleuser"]["uid"], hub["singleuser"]["fsGid"]) == (user, pods["fsGroup"])
    assert hub["hub"]["config"]["KubeSpawner"]["gid"] == group
    for role in document("deploy/kubernetes/daskcluster.yaml")["spec"].values():
        assert pods.items() <= role["spec"]["securityContext"].items()
    for path in ROOT.glob("deploy/**/Dockerfile"):
        assert re.findall("^USER (.*)", path.read_text(), re.M)[-1] == f"{user}:{group}"


def test_the_batch_script_leaves_the_size_of_the_job_to_its_user():
    options = re.findall(r"^#SBATCH --([\w-]+)", (ROOT / "deploy/hpc/allocation.sbatch").read_text(), re.M)
    assert options
    assert not [option for option in options if re.search("node|task|cpu|mem|gpu", option)]


def test_the_charts_preload_names_a_function_that_exists():
    (statement,) = re.findall("from daskelm.*", (ROOT / "helm/daskelm/templates/_helpers.tpl").read_text())
    exec(statement, {})


def test_the_checksum_library_is_recent_enough():
    assert "google-crc32c>=1.6" in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
