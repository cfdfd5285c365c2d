"""What the user is told of a query once it has been read, eagerly or lazily."""

from daskelm._core.arrays import Array
from daskelm._errors import listing
from daskelm._model.predictor import Answers, Predictor

MOSTLY_UNLIKE = "Most samples are unlike training. Check that they are of the model's tissue and species."
COUNTED = ("n_missing", "n_mapped", "n_assumed", "n_beyond_cut", "n_unconfirmed")


def counts_of(answers: Answers) -> dict[str, Array]:
    """Return by sample what is `COUNTED`. A label that would be withheld in any case is no cause for a notice."""
    is_assumed = answers.is_assumed & (answers.confidence >= answers.least_confidence)
    is_assumed &= ~answers.is_empty & ~answers.is_unlike
    counts = (answers.n_missing, answers.is_mapped, is_assumed, answers.is_beyond_cut, answers.is_unconfirmed)
    return dict(zip(COUNTED, counts, strict=True))


def notices(predictor: Predictor) -> dict[str, str]:
    """Return the words that follow the number of each thing that is counted."""
    site = predictor.ensemble.site
    remedy = "A whole cohort gets better labels when it is aligned (--batch), and single samples after adapt."
    mapped = (
        "samples lie far from the training data, as on another scale or platform, so each was mapped on to the "
        f"training values. Expect lower accuracy for them. {remedy}"
    )
    if predictor.ensemble.scale.method == "ranks":
        mapped = f"samples were mapped alone, since a model of several cohorts has no one scale. {remedy}"
    words = {
        "n_missing": "missing values were filled with their gene's training mean.",
        "n_mapped": mapped,
        "n_assumed": "samples get no call, since their label rests only on the assumed mix of classes. If you know the "
        f"cohort's mix, give it{' when you adapt the original model' * bool(site)} (--prevalence).",
        "n_beyond_cut": "samples get no call, since the cut for --sensitivity does not hold on their platform. Align "
        "their cohort (--batch), or set a cut from a few of the laboratory's samples with adapt.",
        "n_unconfirmed": "samples get no call, since the data had only one of their type's markers. Give data that "
        "has more of them; or, if that gene marks no other type there, list it as the type's only marker.",
    }
    # Centred values have had their own notice, and a model that was adapted to a platform expects it.
    known = ["n_assumed"] * bool(predictor.centred) + ["n_mapped"] * bool(site and site.is_ranked)
    return {name: text for name, text in words.items() if name not in known}


def too_small(batches: list[str], predictor: Predictor) -> str:
    least = predictor.ensemble.aligner.fewest_samples
    return f"Aligning takes {least} samples, so each is labelled alone in: {listing(batches)}."
