"""A folder of Parquet parts reads as the one file would."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pytest
from helpers import assert_holds, cohort, run, saved

from daskelm import DataError, open_dataset

X, Y = cohort(24, 30)
TABLE = X.assign(subtype=Y)


def by_dask(frame, folder, **options):
    dd.from_pandas(frame, npartitions=12, sort=False).to_parquet(
        folder, compute_kwargs={"scheduler": "sync"}, **options
    )


def with_metadata(frame, folder):
    by_dask(frame, folder, write_metadata_file=True)


def by_pyarrow(frame, folder):
    sizes = {"max_rows_per_file": 2, "max_rows_per_group": 2}
    pyarrow.dataset.write_dataset(pa.Table.from_pandas(frame), folder, format="parquet", use_threads=False, **sizes)


def as_spark(frame, folder, suffix="-7f3a-c000.snappy.parquet"):
    """Its first part is empty, and it leaves out the numbers of other empty ones."""
    for number, rows in enumerate([slice(0), *(slice(at, at + 2) for at in range(0, len(frame), 2))]):
        name = f"part-{2 * number:05}{suffix}"
        saved(folder / name, frame.iloc[rows].to_parquet())
        saved(folder / f".{name}.crc", b"crc\0")
    saved(folder / "_SUCCESS", b"")
    saved(folder / "._SUCCESS.crc", b"crc\0")


def as_hive(frame, folder):
    as_spark(frame, folder, suffix="_0")


@pytest.mark.parametrize("write", [by_dask, with_metadata, by_pyarrow, as_spark, as_hive])
@pytest.mark.parametrize(
    "frame",
    [
        TABLE,
        TABLE.rename_axis(None),
        TABLE.reset_index(),
        TABLE.reset_index(drop=True),
        TABLE.set_axis(pd.RangeIndex(101, 125, name="patient")),
        X.iloc[:, :24].T,
    ],
    ids=["named ids", "unnamed ids", "a column of ids", "no ids", "consecutive ids", "genes in rows"],
)
def test_parts_read_as_the_one_file(tmp_path, write, frame):
    frame.to_parquet(tmp_path / "whole")
    write(frame, tmp_path / "parts")
    whole, parts = open_dataset(tmp_path / "whole"), open_dataset(tmp_path / "parts")
    pd.testing.assert_frame_equal(parts.samples, whole.samples)
    pd.testing.assert_frame_equal(parts.genes, whole.genes)
    np.testing.assert_array_equal(parts.to_anndata().X, whole.to_anndata().X)


def test_an_index_that_starts_again_in_each_part_names_nothing(tmp_path):
    pieces = [TABLE.iloc[at : at + 8].reset_index(drop=True) for at in (0, 8, 16)]
    dd.from_map(lambda piece: piece, pieces).to_parquet(tmp_path, compute_kwargs={"scheduler": "sync"})
    assert_holds(open_dataset(tmp_path), X.set_axis(list(map(str, range(24)))))


def test_folders_of_a_partition_become_a_column(tmp_path):
    labels = Y.replace({"type0": "T/NK cell", "type1": None})
    X.assign(subtype=labels).to_parquet(tmp_path, partition_cols=["subtype"])
    data = open_dataset(tmp_path)
    assert data.samples["subtype"].loc[X.index].fillna("gap").tolist() == labels.fillna("gap").tolist()
    assert_holds(data, X.loc[data.samples.index])


def test_parts_may_differ_in_their_types_and_the_order_of_their_columns(tmp_path):
    X[:12].assign(note=None).to_parquet(tmp_path / "a.parquet")
    (X[12:] + 0.5).assign(note="late").iloc[:, ::-1].to_parquet(tmp_path / "b.parquet")
    saved(tmp_path / "README.txt", "Two parts.")
    data = assert_holds(open_dataset(tmp_path), pd.concat([X[:12], X[12:] + 0.5]))
    assert list(data.obs["note"].fillna("gap")) == ["gap"] * 12 + ["late"] * 12


@pytest.mark.parametrize(
    ("write", "lost"),
    [
        (by_dask, "part.3.parquet"),
        (with_metadata, "part.11.parquet"),
        (as_spark, "part-00004-7f3a-c000.snappy.parquet"),
    ],
)
def test_a_lost_part_is_refused(tmp_path, write, lost):
    write(TABLE, tmp_path)
    (tmp_path / lost).unlink()
    with pytest.raises(DataError, match=f"lacks the parts '{lost}'"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("part.3.parquet", b"", "part.3.parquet is cut short"),
        ("part.3.parquet", Y.to_frame().to_parquet(), "differ in their columns"),
        ("part.12.parquet", TABLE.to_parquet(), "does not list: 'part.12.parquet'"),
        ("_delta_log/0.json", "{}", "several versions"),
        ("_temporary/0/part.12.parquet", b"", "has not finished"),
    ],
    ids=["empty", "another table", "stale", "delta", "unfinished"],
)
def test_a_folder_that_is_not_one_whole_table_is_refused(tmp_path, name, content, message):
    with_metadata(TABLE, tmp_path)
    saved(tmp_path / name, content)
    with pytest.raises(DataError, match=message):
        open_dataset(tmp_path)


def test_a_file_for_each_sample_is_not_taken_for_one_sample(tmp_path):
    for sample, counts in X.iterrows():
        counts.rename_axis("gene").to_frame("count").to_parquet(tmp_path / f"{sample}.parquet")
    with pytest.raises(DataError, match="repeat each other's genes"):
        open_dataset(tmp_path)


def test_a_command_reads_linked_parts_and_overwrites_none(tmp_path):
    by_dask(TABLE, tmp_path / "work")
    (tmp_path / "parts").mkdir()
    for part in (tmp_path / "work").iterdir():
        (tmp_path / "parts" / part.name).symlink_to(part)
    run("convert", "parts", "cohort.zarr", cwd=tmp_path)
    assert_holds(open_dataset(tmp_path / "cohort.zarr"), X)
    assert "would overwrite" in run("convert", "parts", "parts", "--overwrite", cwd=tmp_path, expect=2).stderr
