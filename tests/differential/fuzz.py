"""Puts random graphs through `simplify` and `fit`, and writes a small model for each fault.

INSEAM=target/release/inseam python -m tests.differential.fuzz onnx --count 20000 --output faults

The folder keeps a journal, so the same command takes up a run that was stopped.
"""

import argparse
import gc
import itertools
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..litert.trials import TFLITE
from ..ort.trials import ONNX
from ..tool import Desk
from .case import Case, Format
from .graph import listing
from .guards import isolated, restart_clock, unguarded
from .journal import SKIPPED, SOUND, Journal

FORMATS = {format.extension: format for format in (TFLITE, ONNX)}
# A worker tries at most this many seeds, and progress is printed as often.
BATCH = 250


@dataclass
class Run:
    format: Format
    desk: Desk
    folder: Path
    journal: Journal
    verifies: bool

    def commands(self, seed: int) -> list[str]:
        return [command + " --no-verify" * (not self.verifies) for command in self.format.commands(seed)]

    def sweep(self, seeds: list[int]) -> None:
        """Goes on in one process until a seed gives any trouble, which may have spoilt the runtime."""
        for seed in seeds:
            restart_clock()
            case = Case.of_seed(self.format, self.desk, seed, unguarded)
            if case and any(map(case.check, self.commands(seed))):
                return
            self.journal.write(seed, SOUND if case else SKIPPED, case.op_names() if case else set())

    def examine(self, seed: int) -> None:
        """Tries a seed with a process for each use of the runtime, and prints its first fault."""
        case = Case.of_seed(self.format, self.desk, seed)
        for command in self.commands(seed) if case else []:
            if case and (fault := case.check(command)):
                self.report(case, seed, command, fault.kind)
                return self.journal.write(seed, fault.kind, case.op_names())
        self.journal.write(seed, SOUND if case else SKIPPED, case.op_names() if case else set())

    def report(self, case: Case, seed: int, command: str, kind: str) -> None:
        quick = isolated(lambda: replace(case, guard=unguarded).shrunk(command, kind))
        small = replace(quick, guard=isolated) if isinstance(quick, Case) else case.shrunk(command, kind)
        path = self.folder / f"{seed}-{kind}.{self.format.extension}"
        path.write_bytes(small.original)
        print(f"{path}:", *small.arguments(command))
        print(f"  {small.check(command)}\n  {small.frame.__name__}:\n{listing(small.graph)}", flush=True)

    def try_all(self, seeds: list[int]) -> None:
        while pending := [seed for seed in seeds if seed not in self.journal.outcomes]:
            isolated(partial(self.sweep, pending))
            self.journal.catch_up()
            for seed in [seed for seed in pending if seed not in self.journal.outcomes][:1]:
                self.examine(seed)
                self.journal.catch_up()


def batches(journal: Journal, first: int, count: int) -> Iterator[list[int]]:
    fresh = (seed for seed in itertools.count(first) if seed not in journal.outcomes)
    while (missing := count - journal.graphs()) > 0:
        yield list(itertools.islice(fresh, min(missing, BATCH)))


def ops_with_a_meaning(format: Format) -> set[str]:
    """As the manual lists them, which a test keeps current."""
    tflite, onnx = (Path(__file__).parents[2] / "docs/ops.md").read_text().split("## ONNX")
    return set(re.findall(r"^\| `(.+)` \| ✓", onnx if format is ONNX else tflite, re.MULTILINE))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("format", choices=FORMATS)
    parser.add_argument("seeds", type=int, nargs="*", help="these seeds, in place of --first and --count")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many graphs to try")
    parser.add_argument("--verify", action="store_true", help="leave verification on, to find its false alarms")
    parser.add_argument("--output", type=Path, required=True, help="the folder for the models and the journal")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    gc.freeze()
    with tempfile.TemporaryDirectory() as scratch:
        # Seeds that are named are tried anew each time.
        journal = Journal((Path(scratch) if arguments.seeds else arguments.output) / f"{arguments.format}.journal")
        run = Run(FORMATS[arguments.format], Desk(Path(scratch)), arguments.output, journal, arguments.verify)
        for seeds in [arguments.seeds] if arguments.seeds else batches(journal, arguments.first, arguments.count):
            run.try_all(seeds)
            print(journal, flush=True)
    if not arguments.seeds:
        for op in sorted(ops_with_a_meaning(run.format) - journal.ops):
            print(f"No graph had {op}:", run.format.untried.get(op, "more seeds may make one"))
    return 1 if journal.faults() else 0


if __name__ == "__main__":
    sys.exit(main())
