"""Where a model came from. It is shown and compared, and no label depends on it."""

from dataclasses import dataclass, field
from typing import Any

from daskelm._core.arrays import Array2D


@dataclass(frozen=True)
class Study:
    """A data set that a model has learned from. What is None was not given by name, or was not recorded."""

    name: str  # its file's, without the folder
    samples: int
    classes: list[list[Any]]  # pairs of a class and its number of samples
    genes: int | None = None
    label: str | None = None  # the column
    layer: str | None = None
    checksum: str | None = None
    value_sum: int | None = None


@dataclass(frozen=True)
class Update:
    date: str
    study: Study
    new_classes: list[str]


@dataclass(frozen=True)
class Seeding:
    """The markers or profiles by which the training cells were chosen, and how the model then called the drawn ones."""

    kind: str  # "markers" or "profiles"
    source: str | None  # a packaged table's name, or a file's without its folder
    markers: dict[str, list[str]]  # by type, those that the data has; a negative one ends in a minus
    ontology: dict[str, str]  # by type, any Cell Ontology id
    absent: list[str]  # the types that got no seeds
    n_unmarked: int  # drawn cells that have no type's markers
    calls: list[list[Any]]  # pairs of a call, or None for no call, and its number of drawn cells
    genes: list[str]
    means: Array2D  # (calls, genes) of the logged values
    shares: Array2D  # (calls, genes) of the cells that express the gene


@dataclass(frozen=True)
class Provenance:
    source: str  # a name for all the training data
    studies: list[Study]
    files: list[str]  # by study, its name or what data in memory is called
    batches: list[str]
    group: str | None  # this and the next are the columns, where they were given by name
    batch: str | None
    versions: dict[str, str]
    date: str | None
    warnings: list[str] | None
    updates: list[Update] = field(default_factory=list)
    adapted_to: str | None = None  # the samples of a laboratory, in words
    seeding: Seeding | None = None

    @property
    def label(self) -> str | None:
        """The column of labels, where all the studies have it under one name."""
        return self.studies[0].label if len({study.label for study in self.studies}) == 1 else None
