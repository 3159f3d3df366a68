"""What came of each seed, on disk, so that a long run can be taken up again."""

from collections import Counter
from pathlib import Path

SOUND, UNCHANGED, SKIPPED = "sound", "unchanged", "skipped"


class Journal:
    """A line for each seed: what came of it, and the ops of its graph."""

    def __init__(self, path: Path):
        path.touch()
        self.path, self.reader = path, path.open()
        self.outcomes: dict[int, str] = {}
        self.ops: set[str] = set()
        self.catch_up()

    def write(self, seed: int, outcome: str, ops: set[str]) -> None:
        with self.path.open("a") as file:
            print(seed, outcome, *sorted(ops), file=file)

    def catch_up(self) -> None:
        for seed, outcome, *ops in map(str.split, self.reader.readlines()):
            self.outcomes[int(seed)] = outcome
            self.ops.update(ops)

    def faults(self) -> Counter[str]:
        return Counter(outcome for outcome in self.outcomes.values() if outcome not in (SOUND, UNCHANGED, SKIPPED))

    def graphs(self) -> int:
        return sum(outcome != SKIPPED for outcome in self.outcomes.values())

    def __str__(self) -> str:
        return f"{self.graphs()} graphs from {len(self.outcomes)} seeds; faults: {dict(self.faults())}"
