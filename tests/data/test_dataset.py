"""Selecting a dataset's samples."""

import numpy as np
import pandas as pd
import pytest
from helpers import write_store

from daskelm import DataError, open_dataset

VALUES = np.arange(24.0).reshape(12, 2)
IDS = {"none": None, "text": [f"s{at}" for at in range(12)], "numbers": [str(7 * at % 12) for at in range(12)]}


@pytest.fixture(params=IDS)
def data(request, tmp_path):
    return open_dataset(write_store(pd.DataFrame(VALUES, IDS[request.param]), tmp_path / "a.zarr"))


def rows_of(dataset):
    return list(dataset.to_anndata().X[:, 0] // 2)


def test_a_series_is_aligned_by_its_index(data):
    mask = pd.Series(np.arange(12) < 3, data.samples.index)
    shuffled = mask.sample(frac=1, random_state=0)
    for given in (mask, mask[::-1], shuffled, shuffled.to_xarray(), mask.reset_index(drop=True)):
        assert rows_of(data[given]) == [0, 1, 2]
    if data.samples.index[1] == "7":
        assert rows_of(data[mask.set_axis(mask.index.astype(int))[::-1]]) == [0, 1, 2]


def test_a_series_that_cannot_be_aligned_is_refused(data):
    for index in (range(1, 13), list("abcdefghijkl"), [0] * 12, pd.date_range("2020", periods=12)):
        with pytest.raises(DataError, match="index does not name each"):
            data[pd.Series(True, index)]


def test_the_mask_of_a_whole_suits_a_part_only_by_id(data):
    mask = pd.Series(np.arange(12) % 2 == 0, data.samples.index)
    if isinstance(mask.index, pd.RangeIndex):
        with pytest.raises(DataError, match="index does not name each"):
            data[3:8][mask]
    else:
        assert rows_of(data[3:8][mask]) == [4, 6]


def test_length_and_slices(data):
    assert len(data) == 12
    for part in (np.s_[:], np.s_[2:5], np.s_[-3:], np.s_[::-5], np.s_[4:99]):
        assert (rows_of(data[part]), len(data[part])) == (list(range(12))[part], len(VALUES[part]))
    for part, problem in ((np.s_[5:5], "cannot be empty"), (np.s_["s1":"s3"], "by position"), (np.s_[::0], "position")):
        with pytest.raises(DataError, match=problem):
            data[part]
