"""What every benchmark has at hand, and what it gives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from .measure import Command
from .net import Net, Tensor


@dataclass
class Bench:
    inseam: Path
    # Models stay here from run to run.
    folder: Path

    def made(self, name: str, net: Net, architecture: Callable[[Net], Tensor]) -> Path:
        path = self.folder / f"{name}.{net.extension}"
        if not path.exists():
            net.save(architecture(net), path)
        return path

    def output_for(self, model: Path) -> Path:
        return self.folder / f"output{model.suffix}"

    def rewriting(self, model: Path, target: str | None = None, verifies: bool = False) -> Command:
        """`fit` if there is a target, else `simplify`."""
        job = ["fit", "--target", target] if target else ["simplify"]
        return [self.inseam, *job, model, "-o", self.output_for(model), *["--no-verify"] * (not verifies)]


@dataclass
class Table:
    heading: list[str]
    rows: list[list[str]] = field(default_factory=list)

    def add(self, *cells: object) -> None:
        self.rows.append([str(cell) for cell in cells])
        print(*self.rows[-1], sep=" | ", flush=True)

    def markdown(self) -> str:
        lines = [self.heading, ["---"] * len(self.heading), *self.rows]
        return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


@dataclass
class Result:
    table: Table
    # For the plot: a value for each series and each label.
    bars: dict[str, dict[str, float]] = field(default_factory=dict)


def megabytes(path: Path) -> str:
    return f"{path.stat().st_size / 2**20:,.0f} MB"
