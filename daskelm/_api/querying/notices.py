"""What the user is told of a query once it has been read, eagerly or lazily."""

from daskelm._errors import listing
from daskelm._model.predictor import Predictor

FILLED = "{} missing values were filled with their gene's training mean."
# By reason, what is said where it withholds the calls of so many samples.
WITHHELD = {
    "assumed mix": "{} samples have no call, since their label rests only on the assumption that their cohort has the "
    "training mix of classes. If you know its mix, give that with --batch and --prevalence.",
    "other platform": "{} samples have no call, since the cut that was set for --sensitivity does not hold on their "
    "platform. Align their cohort (--batch), or set a cut from a few of the laboratory's samples with adapt.",
}
MOSTLY_UNLIKE = "Most samples are unlike training. Check that they are of the model's tissue and species."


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


def too_small(batches: list[str], predictor: Predictor) -> str:
    least = predictor.ensemble.aligner.fewest_samples
    return f"Aligning takes {least} samples, so each is labelled alone in: {listing(batches)}."
