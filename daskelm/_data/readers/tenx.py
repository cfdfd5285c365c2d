"""10x Genomics' .h5 files."""

from __future__ import annotations

from daskelm._data.annotations import require_distinct, table_of
from daskelm._data.containers import ContainedMatrix, open_container, read_vector, require_annotated
from daskelm._data.contents import Contents
from daskelm._data.droplets import noting_empty_droplets
from daskelm._data.genes.feature_types import of_one_type
from daskelm._data.read_options import ReadOptions
from daskelm._errors import DataError, listing, require_choice


def read_h5(location: str, options: ReadOptions) -> Contents:
    with open_container(location, is_zarr=False) as root:
        groups = [name for name in root if not hasattr(root[name], "dtype") and "barcodes" in root[name]]
        if options.layer is None and len(groups) > 1:
            raise DataError(f"{location} holds the genomes {listing(groups)}. Choose one with --layer.")
        name = options.layer or groups[0]
        require_choice("layer", name, groups)
        group = root[name]
        if "features" in group:
            features = group["features"]
            names = {"name": "symbol", "gene_id": "gene_id", "feature_type": "feature_type", "genome": "genome"}
            columns = {
                ours: read_vector(features[theirs], location) for theirs, ours in names.items() if theirs in features
            }
            # In a file of probes, id names each probe and gene_id its gene.
            genes = table_of(columns.pop("gene_id", read_vector(features["id"], location)), columns)
        else:
            genes = table_of(
                read_vector(group["genes"], location), {"symbol": read_vector(group["gene_names"], location)}
            )
        samples = table_of(read_vector(group["barcodes"], location))
        n_genes, n_samples = map(int, read_vector(group["shape"], location)[:2])
    require_annotated((n_samples, n_genes), samples, genes, location)
    matrix = ContainedMatrix(location, False, name, (n_samples, n_genes))
    require_distinct(samples.index, location)
    contents = Contents(matrix, samples, genes, location, "10x h5")
    return of_one_type(noting_empty_droplets(contents), options.feature_type)
