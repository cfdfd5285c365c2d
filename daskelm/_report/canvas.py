"""Figures that pyplot does not know of, and users' text on them."""

import io
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import zip_longest
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from daskelm._errors import printable

BLUE, ORANGE, GREY = "#2166ac", "#d95f02", "#777777"
COLOURS = (BLUE, ORANGE, "#1b9e77", "#e7298a", "#7570b3", "#e6ab02", "#8c564b", "#17becf", "#66a61e", "#b2182b")
LONGEST_LABEL = 28
# Matplotlib's own font has Latin, Greek and Cyrillic, but no Chinese, Japanese or Korean.
WIDE_FONTS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic")


class Plot(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook otherwise shows figures only once pyplot has been used."""
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def new_figure(width: float, height: float) -> Figure:
    return Plot(figsize=(width, height), layout="constrained")


def open_frame(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    return axes


def literal(size: float = 9) -> dict[str, Any]:
    """Text properties under which a user's words are drawn as they are."""
    installed = set(fontManager.get_font_names())
    family = [*matplotlib.rcParams["font.family"], *(name for name in WIDE_FONTS if name in installed)]
    return {"parse_math": False, "usetex": False, "fontsize": size, "fontfamily": family}


def side_legend(figure: Figure, handles: list[Any], names: list[str], title: str | None = None) -> None:
    """Matplotlib would leave out a name that begins with an underscore."""
    legend = figure.legend(handles, ["name"] * len(names), loc="outside right center", frameon=False, title=title)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **literal())


def short(labels: Iterable[object]) -> list[str]:
    """Shorten labels to fit beside an axis. Those that become alike keep what differs, or else all are numbered."""
    whole = [printable(label) for label in labels]
    alike = defaultdict(set)
    for label in whole:
        alike[_shortened(label)].add(label)
    cut = [_told_apart(label, alike[_shortened(label)]) for label in whole]
    return cut if len(set(cut)) == len(set(whole)) else [f"{at}. {label}" for at, label in enumerate(cut, 1)]


def inches(labels: list[str], size: float = 9) -> float:
    """Estimate the room that the longest label takes."""
    return max(map(_width, labels), default=0) * size * 0.62 / 72


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def _shortened(label: str) -> str:
    if _width(label) <= LONGEST_LABEL:
        return label
    half = LONGEST_LABEL // 2
    while _width(label[:half] + label[-half:]) >= LONGEST_LABEL:
        half -= 1
    return f"{label[:half]}…{label[-half:]}"


def _told_apart(label: str, alike: set[str]) -> str:
    n_shared = next((at for at, column in enumerate(zip_longest(*alike)) if len(set(column)) > 1), 0)
    # From the start of the word that differs, if that is near.
    start = max(label.rfind(" ", 0, n_shared) + 1, n_shared - 6)
    head = LONGEST_LABEL // 3
    if start <= head or _width(label) <= LONGEST_LABEL:
        return _shortened(label)
    rest = f"{label[:head]}…{label[start:]}"
    while _width(rest) > LONGEST_LABEL:
        rest = f"{rest[:-2]}…"
    return rest


def as_svg(draw: Callable[[], Figure], name: str) -> str:
    """Draw a figure as an element for a page. Its text stays text, for the browser's fonts and its search."""
    text = io.StringIO()
    style = {"svg.fonttype": "none", "svg.hashsalt": name, "font.sans-serif": ["DejaVu Sans", "Verdana"]}
    with matplotlib.style.context(["default", style]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        draw().savefig(text, format="svg", dpi=170, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    svg = text.getvalue()
    # Every figure numbers its groups from 1, and a page's ids must differ.
    return re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
