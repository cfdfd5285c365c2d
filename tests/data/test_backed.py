"""AnnData whose values stay in a file that the caller has open, and HDF5 files with unusual parts."""

import subprocess
import sys
import tracemalloc

import anndata
import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers import active, cells, values_of

from daskelm import DataError, ELMEnsembleClassifier, open_dataset
from daskelm._api.data.objects import contents_of
from daskelm._core.arrays import dense
from daskelm._data.contents import Hints

DATA, OTHER = cells(120, 80), cells(120, 80, seed=1)
FORMS = [sp.csr_matrix, sp.csc_matrix, lambda X: X.toarray()]


@pytest.fixture(scope="module")
def model():
    return ELMEnsembleClassifier(3, n_keep=3, random_state=0).fit(DATA, "label")


def read(X, layer=None):
    matrix = contents_of(X, Hints(), layer).matrix
    return dense(matrix.read(0, matrix.shape[0]))


@pytest.mark.parametrize("change", ["folder", "renamed", "replaced", "deleted"])
def test_the_file_that_is_open_is_read(model, one_worker, tmp_path, monkeypatch, change):
    (tmp_path / "other").mkdir()
    DATA.copy().write_h5ad(path := tmp_path / "cells.h5ad")
    OTHER.copy().write_h5ad(other := tmp_path / "other/cells.h5ad")
    monkeypatch.chdir(tmp_path)
    backed = anndata.read_h5ad("cells.h5ad", backed="r")
    if change == "folder":
        monkeypatch.chdir(other.parent)
    elif change == "deleted":
        path.unlink()
    else:
        if change == "renamed":
            path.rename(tmp_path / "moved.h5ad")
        other.replace(path)
    expected = model.predict_proba(DATA)
    np.testing.assert_array_equal(model.predict_proba(backed), expected)
    with active(one_worker):
        np.testing.assert_allclose(model.predict_proba(backed), expected, atol=1e-6)
    assert contents_of(backed, Hints()).matrix.is_portable == (change in ("folder", "renamed"))


def test_a_file_that_is_open_for_writing_gives_its_present_values(model, one_worker, tmp_path):
    anndata.AnnData(values_of(OTHER), DATA.obs, DATA.var).write_h5ad(tmp_path / "a.h5ad")
    backed = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r+")
    backed.X[:] = values_of(DATA)
    with active(one_worker):
        assert list(model.predict(backed)) == list(model.predict(DATA))
    matrix = contents_of(backed, Hints()).matrix
    backed.file.close()
    with pytest.raises(DataError, match="has been closed"):
        matrix.read(0, 1)


@pytest.mark.filterwarnings("ignore:.*names are not unique")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("layer", [None, "raw", "twice"])
def test_a_view_gives_what_it_selects(tmp_path, form, layer):
    data = anndata.AnnData(form(DATA.X), DATA.obs, DATA.var, layers={"twice": 2 * DATA.X})
    data.raw = anndata.AnnData(form(OTHER.X[:, :50]), var=OTHER.var[:50])
    data.write_h5ad(tmp_path / "a.h5ad")
    backed = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    for part in (np.s_[:], np.s_[100:10:-3, 5:60], np.s_[[7, 3, 7], [9, 2]], np.s_[np.arange(120) % 3 == 0], 4):
        np.testing.assert_array_equal(read(backed[part], layer), read(data[part].copy(), layer))


@pytest.mark.parametrize("form", FORMS[::2])
def test_a_view_is_not_loaded(tmp_path, form):
    anndata.AnnData(form(sp.csr_matrix(np.ones((1000, 2000), "f4")))).write_h5ad(tmp_path / "a.h5ad")
    view = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")[np.arange(1000) > 5]
    contents_of(view, Hints())
    tracemalloc.start()
    try:
        matrix = contents_of(view, Hints()).matrix
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
    assert (matrix.shape, matrix.is_portable) == ((994, 2000), True)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_backed_mudatas_modality(model, one_worker, tmp_path):
    # Imported here, since a mudata that trails anndata fails on import and would stop the other tests.
    import mudata

    protein = anndata.AnnData(np.ones((120, 3)), DATA.obs[[]], pd.DataFrame(index=["a", "b", "c"]))
    mudata.MuData({"first": OTHER.copy(), "second": DATA.copy(), "protein": protein}).write(tmp_path / "a.h5mu")
    backed = mudata.read_h5mu(tmp_path / "a.h5mu", backed=True)
    np.testing.assert_array_equal(read(backed["protein"]), protein.X)
    with active(one_worker):
        assert list(model.predict(backed["second"])) == list(model.predict(DATA))
        assert list(model.predict(backed["second"][::-2])) == list(model.predict(DATA)[::-2])


def compressed(path, form=sp.csr_matrix):
    anndata.AnnData(form(DATA.X), DATA.obs.assign(depth=np.arange(120)), DATA.var).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        for group, name in ((file, "X"), (file["obs"], "depth")):
            element = anndata.io.read_elem(group[name])
            anndata.io.write_elem(group, name, element, dataset_kwargs=dict(hdf5plugin.Zstd()))
    return path


def python(code, *arguments):
    """This process has hdf5plugin's filters already."""
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, timeout=200)


def test_a_file_that_hdf5plugin_compressed(model, one_worker, tmp_path):
    paths = [compressed(tmp_path / f"{at}.h5ad", form) for at, form in enumerate(FORMS)]
    code = "import sys, daskelm\nfor path in sys.argv[1:]: print(int(daskelm.open_dataset(path).to_anndata().X.sum()))"
    assert python(code, *paths).stdout.split() == [str(int(DATA.X.sum()))] * 3
    assert not any(one_worker.run(lambda: "hdf5plugin" in sys.modules).values())
    with active(one_worker):
        assert list(model.predict(paths[0])) == list(model.predict(DATA))


def test_the_extra_is_named_where_hdf5plugin_is_missing(tmp_path):
    code = "import sys, daskelm; sys.modules['hdf5plugin'] = None; daskelm.open_dataset(sys.argv[1])"
    assert "daskelm's 'hdf5' extra" in python(code, compressed(tmp_path / "a.h5ad")).stderr


@pytest.mark.parametrize("attribute", ["encoding-type", "encoding-version"])
def test_an_unknown_encoding_matters_only_in_a_column_that_is_used(model, tmp_path, attribute):
    data = anndata.AnnData(DATA.X, DATA.obs.assign(odd=1), DATA.var.assign(odd=1, feature_types="Gene Expression"))
    data.write_h5ad(path := tmp_path / "a.h5ad")

    def make_unknown(*names):
        with h5py.File(path, "r+") as file:
            for name in names:
                file[name].attrs[attribute] = "9.9.9"

    make_unknown("obs/odd", "var/odd")
    dataset = open_dataset(path)
    assert (list(dataset.samples), list(dataset.genes)) == (["label"], ["feature_types"])
    assert list(model.predict(dataset)) == list(model.predict(DATA))
    for use in (lambda: ELMEnsembleClassifier().fit(dataset, "odd"), lambda: open_dataset(path, id_column="odd")):
        with pytest.raises(DataError, match=r"'odd' cannot be read.*9\.9\.9"):
            use()
    for name in ("var/feature_types", "obs/_index"):
        make_unknown(name)
        with pytest.raises(DataError, match=f"{name[4:]}' cannot be read"):
            open_dataset(path)


def test_members_that_are_numbered_as_anndata_0_14_may_write_them(tmp_path):
    anndata.AnnData(DATA.X, DATA.obs, DATA.var, layers={"twice": 2 * DATA.X}).write_h5ad(path := tmp_path / "a.h5ad")
    with h5py.File(path, "r+") as file:
        obs, layers = file["obs"], file["layers"]
        obs.move("_index", "column_0")
        obs.move("label", "column_1")
        layers.move("twice", "item_0")
        obs["columns"], layers["keys"] = ["", "type/state"], ["twice"]
        del obs.attrs["_index"], obs.attrs["column-order"]
        obs.attrs.update({"encoding-version": "0.3.0", "df:index": 0, "df:shape": [120, 2]})
        layers.attrs["encoding-version"] = "0.2.0"
    found = open_dataset(path, layer="twice").to_anndata()
    assert found.obs.to_csv() == DATA.obs.rename(columns={"label": "type/state"}).to_csv()
    np.testing.assert_array_equal(values_of(found), 2 * values_of(DATA))
