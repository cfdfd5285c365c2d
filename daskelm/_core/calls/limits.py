"""What a label must meet to be called. A model keeps its own, so that no later release changes its calls."""

from dataclasses import dataclass, field

from daskelm._core.arrays import Record


@dataclass(frozen=True)
class Limits(Record):
    # A label must be twice as probable as the next class, but within these bounds.
    least_confidence: float = 2 / 3
    confidence: float = 2 / 3
    # For a sample on the training platform, the share of held-out ones that may be less like their class.
    typicality: float = 0.05
    # A cell's markers are raised by so much of what its class's are. Its neighbours' median is surer, so must be more.
    match: float = float("-inf")
    match_in_batch: float = 0.4
    # Its cosine to its class is this share of held-out cells'. No change of platform takes it so near to nothing.
    likeness: float = float("-inf")
    # Whether classes that a query's genes cannot tell apart share their probability.
    judges_panels: bool = True
    # The classes whose seeds were chosen by one gene of several listed, which may as well have marked another type.
    unconfirmed: list[int] = field(default_factory=list)
