"""The container images, built from local wheels on a Debian base. The Kubernetes tests run what is built here."""

import json
import os
import shutil

import pytest
from sandboxed import IMAGES, REPOSITORY, TOOLS, WORK, call

from daskelm import __version__

# The defaults are above the hard limits of some machines.
LIMITS = ["--ulimit", "nofile=4096:4096", "--ulimit", "nproc=4096:4096"]


def export(name):
    call(
        "buildah",
        "push",
        "--quiet",
        f"localhost/{name}:test",
        f"docker-archive:{IMAGES}/{name}.tar:localhost/{name}:test",
    )


def image_of(name, source, target, *settings):
    container = call("buildah", "from", "scratch").strip()
    call("buildah", "add", "--quiet", container, source, target)
    call("buildah", "config", *settings, container)
    call("buildah", "commit", "--quiet", "--rm", container, f"localhost/{name}:test")


@pytest.fixture(scope="module")
def checkout():
    """What a user builds from."""
    folder = WORK / "checkout"
    shutil.copytree(TOOLS / "wheels", folder / "wheels")
    shutil.copytree(REPOSITORY / "daskelm", folder / "daskelm")
    for name in ("pyproject.toml", "README.md", ".dockerignore"):
        shutil.copy(REPOSITORY / name, folder)
    shutil.rmtree(IMAGES, ignore_errors=True)
    IMAGES.mkdir()
    (WORK / "storage.conf").write_text(f'[storage]\ndriver="overlay"\ngraphroot="{WORK}/store"\nrunroot="/run/store"\n')
    os.environ["CONTAINERS_STORAGE_CONF"] = str(WORK / "storage.conf")
    image_of("base", TOOLS / "rootfs", "/", "--env", "PATH=/usr/local/bin:/usr/bin:/bin")
    image_of(
        "pause",
        os.path.realpath(shutil.which("catatonit")),
        "/pause",
        "--user",
        "65535",
        "--entrypoint",
        '["/pause", "-P"]',
    )
    export("pause")
    return folder


def test_the_dockerfile(checkout):
    options = ["--pull-never", "--network", "host", *LIMITS, "--build-arg", "BASE=localhost/base:test"]
    options += ["--file", REPOSITORY / "deploy/Dockerfile", "--tag", "localhost/daskelm:test"]
    call("buildah", "build", *options, checkout, timeout=1200)
    export("daskelm")
    settings = json.loads(call("buildah", "inspect", "--type", "image", "localhost/daskelm:test"))["OCIv1"]["config"]
    assert settings["User"] == "1000:1000"
    container = call("buildah", "from", "--pull-never", *LIMITS, "localhost/daskelm:test").strip()
    assert __version__ in call("buildah", "run", "--network", "host", container, "daskelm", "--version")


def test_the_apptainer_definition_builds():
    """The result is not run: Apptainer asks for a capability that root lacks on some test machines."""
    arguments = ["--build-arg", "BOOTSTRAP=docker-archive", "--build-arg", f"IMAGE={IMAGES}/daskelm.tar"]
    environment = os.environ | {"APPTAINER_CACHEDIR": str(WORK / "cache"), "APPTAINER_TMPDIR": str(WORK)}
    definition, folder = REPOSITORY / "deploy/hpc/daskelm.def", WORK / "apptainer"
    # A folder rather than a SIF, which would add minutes of compression.
    call("apptainer", "build", "--sandbox", *arguments, folder, definition, env=environment, timeout=1200)
    assert (folder / "opt/daskelm/bin/daskelm").is_file()
    assert 'exec daskelm "$@"' in (folder / ".singularity.d/runscript").read_text()
