import gzip
import re

import pandas as pd
import pytest
from helpers import ROOT, saved

from daskelm import DataError, read_markers
from daskelm._data.tables.markers import markers_of, packaged_tables

TABLE = {"B": ["MS4A1", "CD79A"], "NK": ["GNLY", "NKX6-1", "CD3D-"]}
FILES = {
    "sets.gmt": "B\tna\tMS4A1\tCD79A\nNK\thttp://x, y\tGNLY\tNKX6-1\tCD3D-\n",
    "long.csv": "cell_type,gene\nB,MS4A1\nB,CD79A+\nNK,GNLY\nNK,NKX6-1\nNK,-CD3D\nB,MS4A1\n",
    "gene_first.tsv": "gene\tpopulation name\nMS4A1\tB\nCD79A\tB\nGNLY\tNK\nNKX6-1\tNK\nCD3D-\tNK\n",
    "bare.tsv": "B\tMS4A1\nB\tCD79A\nNK\tGNLY\nNK\tNKX6-1\nNK\tCD3D-\n",
    "signed.csv": "type,marker,direction\nB,MS4A1,up\nB,CD79A,+\nNK,GNLY,\nNK,NKX6-1,1\nNK,CD3D,down\n",
    "seurat.csv": '"",p_val,avg_log2FC,cluster,gene\nMS4A1,0,2,B,MS4A1\nCD79A,0,1,B,CD79A\nGNLY,0,3,NK,GNLY\n'
    "NKX6-1,0,1,NK,NKX6-1\nCD3D,0,-2,NK,CD3D\n",
    "sctype.csv": 'tissueType,cellName,geneSymbolmore1,geneSymbolmore2\nx,B,"MS4A1,CD79A",\nx,NK,"GNLY, NKX6-1",CD3D\n',
    "lists.tsv": "# A note\nB\tMS4A1 CD79A\nNK\tGNLY NKX6-1 CD3D-\n",
    "by_column.csv": "B,NK\nMS4A1,GNLY\nCD79A,NKX6-1\nNA,CD3D-\n",
    "numbered.csv": ",B,NK\n0,MS4A1,GNLY\n1,CD79A,NKX6-1\n2,,CD3D-\n",
    "by_row.csv": "B,MS4A1,CD79A\nNK,GNLY,NKX6-1,CD3D-\n",
    "headed_rows.csv": "cell type,first,second,third\nB,MS4A1,CD79A,\nNK,GNLY,NKX6-1,CD3D-\n",
    "matrix.csv": "gene,B,NK\nMS4A1,1,0\nCD79A,1,0\nGNLY,0,1\nNKX6-1,0,1\nCD3D,0,-1\n",
    "turned.csv": ",MS4A1,CD79A,GNLY,NKX6-1,CD3D\nB,1,1,0,0,0\nNK,0,0,1,1,-1\n",
}


@pytest.mark.parametrize("name", FILES)
def test_every_layout_gives_the_same_markers(name, tmp_path):
    assert read_markers(saved(tmp_path / name, FILES[name])) == TABLE
    assert read_markers(saved(tmp_path / f"{name}.gz", gzip.compress(FILES[name].encode()))) == TABLE


@pytest.mark.parametrize("name", ["long.csv", "signed.csv", "sctype.csv", "by_column.csv", "matrix.csv"])
def test_a_frame_is_read_as_its_file_is(name, tmp_path):
    path = saved(tmp_path / name, FILES[name])
    assert markers_of(pd.read_csv(path)).genes == TABLE
    assert name == "by_column.csv" or markers_of(pd.read_csv(path, index_col=0)).genes == TABLE


def test_a_dict_may_hold_text_sets_and_numbers():
    assert markers_of({"B": "MS4A1 CD79A", "NK": ("GNLY", "NKX6-1", "-CD3D")}).genes == TABLE
    assert markers_of({0: {931, 930}, 1: pd.Series([10578.0, None])}).genes == {"0": ["930", "931"], "1": ["10578"]}


def test_the_datas_genes_tell_which_way_a_wide_table_lies(tmp_path):
    path = saved(tmp_path / "mouse.csv", "Astro,Gfap,Clu\nOPC,Vcan,Pdgfra\n")
    assert markers_of(path, ["GFAP", "CLU", "VCAN"]).genes == {"Astro": ["Gfap", "Clu"], "OPC": ["Vcan", "Pdgfra"]}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("", "the table is empty"),
        ("type,gene\n", "the table is empty"),
        ("type,gene\nB,CD19\nB,MS4A1\n", "only one type, 'B'"),
        ("type,gene\nB,CD19\n,CD3D\n", r"line 3 of m.csv has genes \('CD3D'\) but no type"),
        ("type,gene\nB,CD19\nT,\n", r"'T' \(line 3 of m.csv\) has no positive marker"),
        ("type,gene,sign\nB,CD19,+\nT,CD3D,maybe\n", "line 3 of m.csv has the sign 'maybe'"),
        ({}, "no type"),
        (pd.DataFrame(), "the table is empty"),
        ({"B": ["CD19"], "T": ["CD19-"]}, "'T' .* has no positive marker"),
        ({"B": ["CD19"], "T": ["CD3D", "CD3D-"]}, "'CD3D' as both positive and negative"),
        ({"B": ["CD19"], "T": ["CD19"]}, "'B' and 'T' have the same markers"),
        ({"B": {"up": ["CD19"]}}, "Give each type a list"),
        (["CD19"], "of the type list"),
    ],
)
def test_bad_markers_are_named(given, message, tmp_path):
    with pytest.raises(DataError, match=f"^The markers: .*{message}"):
        markers_of(saved(tmp_path / "m.csv", given) if isinstance(given, str) else given)


def test_a_misspelled_table_gets_the_packaged_names():
    with pytest.raises(DataError, match=r"'Blod' is no file, and none of 'blood', .* Did you mean 'blood'"):
        read_markers("Blod")


@pytest.mark.parametrize("name", packaged_tables())
def test_a_packaged_table_has_ontology_ids_its_credit_and_a_row_in_the_manual(name):
    markers = markers_of(name)
    assert all(re.fullmatch(r"CL:\d{7}", markers.ontology[each]) for each in markers.genes)
    assert len(set(markers.ontology.values())) == len(markers.genes)
    assert "Model-labelled" in packaged_tables()[name].read_text()
    assert f"| `{name}` |" in (ROOT / "docs/markers.md").read_text()
