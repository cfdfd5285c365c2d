import anndata
import numpy as np
import pandas as pd
import pytest
from helpers import cells

from daskelm import DataError, ELMEnsembleClassifier


@pytest.fixture(scope="module")
def model():
    return ELMEnsembleClassifier(3, n_hidden=20, random_state=0).fit(cells(200, 100), "label")


@pytest.mark.parametrize("name", ["t_label", "t_call", "t_confidence", "t_reason", "t_cluster_call", "X_t"])
@pytest.mark.parametrize("after_a_run", [False, True])
def test_nothing_of_the_users_is_replaced(model, name, after_a_run):
    data = cells(50, 100)
    if after_a_run:
        model.annotate(data, key_added="t")
    if name == "X_t":
        data.obsm[name] = np.zeros((50, 2))
    else:
        data.obs[name] = ["mine", *data.obs.get(name, data.obs["label"]).iloc[1:]]
    before = data.copy()
    with pytest.raises(DataError, match=f"did not write.*'{name}'.*another key"):
        model.annotate(data, key_added="t")
    pd.testing.assert_frame_equal(data.obs, before.obs)
    np.testing.assert_equal(*({key: np.array(x) for key, x in one.obsm.items()} for one in (data, before)))


def test_a_run_replaces_an_earlier_one_after_saving_and_subsetting(model, tmp_path):
    data = cells(50, 100)
    model.annotate(data, key_added="t", clusters="label")
    data.write_h5ad(tmp_path / "q.h5ad")
    data = anndata.read_h5ad(tmp_path / "q.h5ad")[::-7].copy()
    table = model.annotate(data, key_added="t", min_confidence=1)
    assert list(data.obs["t_reason"]) == list(table["reason"]) and "low confidence" in set(table["reason"])
    assert "t_cluster_call" not in data.obs


@pytest.mark.filterwarnings("ignore")
def test_it_can_be_saved_whatever_the_classes_are_called(tmp_path):
    names = ["_index", "cell", "a/b", "..", "zarr.json", ".zattrs", "nul\0l", "x" * 300]
    data = cells(240, 100, n_classes=len(names))
    data.obs_names.name = "cell"
    labels = data.obs.pop("label").map(dict(zip([f"c{at}" for at in range(8)], names, strict=True)))
    ELMEnsembleClassifier(3, n_hidden=20, random_state=0).fit(data, labels).annotate(data, key_added="t")
    data.write_h5ad(tmp_path / "q.h5ad"), data.write_zarr(tmp_path / "q.zarr")
    for saved in (anndata.read_h5ad(tmp_path / "q.h5ad"), anndata.read_zarr(tmp_path / "q.zarr")):
        np.testing.assert_array_equal(saved.obsm["t_probability"], data.obsm["t_probability"])
        assert list(saved.obs["t_call"]) == list(data.obs["t_call"])
