"""What the user is told of a query once it has been read, eagerly or lazily."""

from daskelm._core.align.aligner import Alignment
from daskelm._errors import listing
from daskelm._model.predictor import Predictor

FILLED = "{} missing values were filled with their gene's training mean."
MOSTLY_UNLIKE = (
    "Most samples are unlike training. If they are of the same kinds, but from another study, align them (--batch)."
)


def mapped(how_many: str, predictor: Predictor) -> str:
    aligned = "gets better labels when it is aligned (--batch)"
    if predictor.ensemble.scale.method == "ranks":
        return (
            "A model of several cohorts has no one scale, so each sample was mapped on to its distribution of values. "
            f"A whole cohort {aligned}."
        )
    advice = f"; another study's cohort {aligned}" if predictor.ensemble.stats else ""
    return (
        f"{how_many} samples lie far from the training data, as on another scale or platform, so each was mapped on to "
        f"its distribution of values. Expect lower accuracy for them{advice}."
    )


def is_doubted(alignment: Alignment | None) -> bool:
    return alignment is not None and alignment.is_doubted


def doubted_mix(batches: list[str]) -> str:
    return (
        f"The samples of {listing(batches)} speak against the assumed mix of classes, and a wrong mix gives wrong "
        "labels. Give the true one (--prevalence), or label each sample alone, without --batch."
    )


def too_small(batches: list[str], predictor: Predictor) -> str:
    least = predictor.ensemble.aligner.fewest_samples
    return f"Aligning takes {least} samples, so each is labelled alone in: {listing(batches)}."
