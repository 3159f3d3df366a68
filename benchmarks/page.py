"""Puts results into the manual's page."""

import re
from pathlib import Path

from matplotlib import pyplot

from .bench import Result

AXES = {"simplifying": ("Seconds to simplify", "log"), "scaling": ("Time for ten times the ops", "linear")}


def write(page: Path, name: str, result: Result) -> None:
    """Replaces the table that follows the benchmark's mark, and its plot."""
    mark = f"<!-- benchmark: {name} -->\n"
    text, count = re.subn(f"{mark}(\\|.*\n)*", lambda _: mark + result.table.markdown(), page.read_text())
    if count != 1:
        raise ValueError(f"{page} must have one line {mark}")
    page.write_text(text)
    if name in AXES:
        plot(result.bars, *AXES[name], page.with_name(f"{name}.png"))


def plot(bars: dict[str, dict[str, float]], title: str, scale: str, path: Path) -> None:
    labels = list(dict.fromkeys(label for series in bars.values() for label in series))
    figure, axes = pyplot.subplots(figsize=(8, 3.6), layout="constrained")
    height = 0.8 / len(bars)
    for at, (name, series) in enumerate(bars.items()):
        places = [labels.index(label) - 0.4 + (at + 0.5) * height for label in series]
        axes.barh(places, list(series.values()), height, label=name)
    axes.set(xlabel=title, xscale=scale, yticks=range(len(labels)), yticklabels=labels)
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=len(bars), frameon=False)
    figure.savefig(path, dpi=100)
