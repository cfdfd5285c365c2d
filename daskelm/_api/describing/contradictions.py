"""What the user is told of labels that score far below chance."""

from daskelm._core.arrays import Array
from daskelm._errors import text_of


def contradicted(whose: str, by: str, pairs: list[list[int]], classes: Array) -> str:
    """Word the ``pairs`` of a given class and the one that its samples were taken for."""
    swaps = ", ".join(f"{text_of(classes[given])!r} for {text_of(classes[taken])!r}" for given, taken in pairs[:4])
    return (
        f"The labels of {whose} score far below chance: {by} mostly takes {swaps}. Most likely the same codes mean "
        "other classes there, or the labels are not in the order of the samples. Check them, and correct them with "
        "--rename if need be."
    )
