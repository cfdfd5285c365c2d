"""Stores, checkpoints and models on a real MinIO."""

import os
import shutil
import socket
import subprocess
import zipfile

import h5py
import numpy as np
import pytest
import s3fs
from helpers import cells, free_port, run, started, values_of, wait_until, write_store

from daskelm import DataError, ELMEnsembleClassifier, open_dataset
from daskelm._data.stores import writer as store_writer

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("minio"), reason="needs minio on PATH; .ci/run installs it"),
]
KEY, SECRET = "testkey", "very-secret-value"


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("minio"), free_port()
    server = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    client = {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
    }
    command = ["minio", "server", "--address", f"127.0.0.1:{port}", "--certs-dir", folder / "certs", folder / "data"]

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with pytest.MonkeyPatch.context() as patch, started(*command, env=os.environ | server, stderr=subprocess.DEVNULL):
        for name, value in client.items():
            patch.setenv(name, value)
        wait_until(is_up)
        fs = s3fs.S3FileSystem(use_listings_cache=False)
        fs.mkdir("lab")
        yield fs


def test_a_whole_job(bucket, tmp_path):
    cells(300, 200).write_h5ad(tmp_path / "cells.h5ad")
    bucket.put_file(tmp_path / "cells.h5ad", "lab/cells.h5ad")
    train = "train s3://lab/cells.zarr --label label --members 5 --keep 3 --checkpoint s3://lab/checkpoint -o s3://lab/model.delm"
    results = [
        run("convert", "s3://lab/cells.h5ad", "s3://lab/cells.zarr"),
        run(*train.split(), "--workers", 1),
        run(*train.split()),
        run("predict", "s3://lab/model.delm", "s3://lab/cells.zarr", "-o", "s3://lab/calls.tsv"),
    ]
    assert "5 of 5 members finished" in results[2].stderr
    run(
        "train",
        tmp_path / "cells.h5ad",
        "--label",
        "label",
        *"--members 5 --keep 3".split(),
        "-o",
        tmp_path / "local.delm",
    )
    assert bucket.cat_file("lab/calls.tsv").decode() == run("predict", "local.delm", "cells.h5ad", cwd=tmp_path).stdout
    assert not [path for path in bucket.find("lab") if "/." in path]

    with zipfile.ZipFile(bucket.open("lab/model.delm")) as model:
        texts = [
            model.read("daskelm.json").decode(),
            bucket.cat_file("lab/checkpoint/daskelm-checkpoint.json").decode(),
        ]
    assert not [text for text in texts + [r.stdout + r.stderr for r in results] if SECRET in text or KEY in text]


def test_overwriting_and_a_missing_chunk(bucket):
    for n_samples in (60, 40):
        run("simulate", "s3://lab/sim.zarr", "--samples", n_samples, "--genes", 50, "--classes", 2, "--overwrite")
    assert open_dataset("s3://lab/sim.zarr").to_anndata().shape == (40, 50)
    bucket.rm_file("lab/sim.zarr/data/c/0")
    with pytest.raises(DataError, match="chunk data/c/0 is missing"):
        open_dataset("s3://lab/sim.zarr").to_anndata()


@pytest.mark.parametrize("name", ["run[1].zarr", "run?.zarr", "r*::#1.zarr"])
def test_a_name_is_never_a_pattern(bucket, name):
    write_store(np.ones((3, 2)), "s3://lab/names/run1.zarr", overwrite=True)
    before = set(bucket.find("lab/names"))
    for value in (2, 3):
        write_store(np.full((4, 2), value), f"s3://lab/names/{name}", overwrite=True)
    with pytest.raises(DataError, match="infinite"):
        write_store(np.full((4, 2), np.inf), f"s3://lab/names/{name}", overwrite=True)
    assert (open_dataset(f"s3://lab/names/{name}").to_anndata().X == 3).all()
    assert {path for path in bucket.find("lab/names") if not path.startswith(f"lab/names/{name}/")} == before


def test_what_appears_meanwhile_and_what_is_read_are_kept(bucket, monkeypatch):
    finish = store_writer.mark_complete

    def finish_second(*arguments):
        bucket.pipe_file("lab/taken/thesis", b"draft")
        finish(*arguments)

    monkeypatch.setattr(store_writer, "mark_complete", finish_second)
    with pytest.raises(DataError, match="exists"):
        write_store(np.ones((3, 2)), "s3://lab/taken")
    assert bucket.find("lab/taken") == ["lab/taken/thesis"]
    model = ELMEnsembleClassifier(1).fit(write_store(cells(20, 10, 2, 0.5), "s3://lab/kept.zarr"), "label")
    with pytest.raises(DataError, match="would overwrite the input"):
        model.save("s3a://lab/kept.zarr/zarr.json")


@pytest.mark.parametrize("format", ["h5ad", "loom"])
def test_a_pass_over_hdf5_fetches_about_its_size(bucket, tmp_path, monkeypatch, format):
    data, path = cells(2000, 500, density=0.3), tmp_path / format
    if format == "h5ad":
        data.write_h5ad(path)
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset("matrix", data=values_of(data).T, chunks=(64, 64))
            file["row_attrs/Gene"], file["col_attrs/CellID"] = list(data.var_names), list(data.obs_names)
    bucket.put_file(path, f"lab/{format}")
    call, fetched = s3fs.S3FileSystem._call_s3, []

    async def counted(self, method, *arguments, **options):
        response = await call(self, method, *arguments, **options)
        fetched.append(response["ContentLength"] if method == "get_object" else 0)
        return response

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", counted)
    monkeypatch.setattr("daskelm._data.matrix.READ_VALUES", 20_000)
    np.testing.assert_array_equal(values_of(open_dataset(f"s3://lab/{format}").to_anndata()), values_of(data))
    assert 0.9 < sum(fetched) / path.stat().st_size < 1.5


def test_errors_hold_no_secret(bucket):
    wrong = os.environ | {"AWS_SECRET_ACCESS_KEY": SECRET + "-mistyped"}
    for url, env in (("s3://lab/a.zarr", wrong), (f"s3://{KEY}:{SECRET}@lab/a.zarr?token={SECRET}", None)):
        result = run("inspect", url, expect=2, env=env)
        assert "a.zarr" in result.stderr
        assert SECRET not in result.stderr
