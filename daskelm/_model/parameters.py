"""The estimator's parameters, once they have been checked. ``ELMEnsembleClassifier`` gives their meaning."""

from dataclasses import dataclass, field
from typing import Any

from daskelm._core.arrays import UNSAVED
from daskelm._core.pruning.rules import OwnRule

# What a model records of a function that pruned it.
OWN_RULE = "custom"


@dataclass(frozen=True)
class Parameters:
    """Mappings by label are lists of pairs, since JSON would turn a label that is a key into text."""

    n_members: int
    pruning: str
    n_keep: int | float | str
    n_hidden: int | str
    activation: str
    scale: str
    class_weight: str | list[list[Any]] | None
    selection: str
    ridge: float | str
    recipe: str
    drop_rare: bool
    panel: list[str] | int | None
    sensitivity: dict[str, float] | None
    updatable: bool
    rename: list[list[Any]] | None
    hierarchy: list[list[Any]] | str | None
    description: str | None
    min_coverage: float | str
    random_state: int  # the seed that was drawn, if none was given
    own_rule: OwnRule | None = field(default=None, metadata=UNSAVED)  # where ``pruning`` is OWN_RULE
    device: str = field(default="cpu", metadata=UNSAVED)
    verbose: bool = field(default=False, metadata=UNSAVED)

    @property
    def rule(self) -> str | OwnRule:
        return self.own_rule or self.pruning

    @property
    def stated_scale(self) -> str | None:
        return None if self.scale == "auto" else self.scale

    @property
    def panel_size(self) -> int | None:
        """The number of genes that each fit chooses, if it does."""
        return self.panel if isinstance(self.panel, int) else None

    @property
    def panel_genes(self) -> list[str] | None:
        """The genes that the user listed, by a choice that no fold can check."""
        return self.panel if isinstance(self.panel, list) else None

    def keywords(self) -> dict[str, Any]:
        """Return the saved ones as the estimator takes them."""
        values = {name: value for name, value in vars(self).items() if name not in ("own_rule", "device", "verbose")}
        return values | {x: dict(values[x]) for x in ("class_weight", "rename", "hierarchy") if type(values[x]) is list}
