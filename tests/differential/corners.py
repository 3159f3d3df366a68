"""Single ops, with attributes drawn from their corners.

`inseam run` must give what the runtime does, or decline. A form that it declines must come through `fit` with the same
results, and so must any form through `simplify` once its lengths are dynamic.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any, TypeVar

import numpy as np

from ..tool import Desk, Failed
from .compare import Arrays, allowance, distance, first_difference, unsaturated
from .graph import CALLS, Graph, Quant, Tensor, listing
from .guards import Fault, Worker, unguarded

T = TypeVar("T")
AGREES, DECLINED, REFUSED, WRONG = "agrees", "declined", "refused by the runtime", "wrong"


class Draw(Random):
    """The choices for one op."""

    def __init__(self, seed: str, graph: Graph):
        super().__init__(seed)
        self.graph = graph
        graph.rng = np.random.default_rng(self.getrandbits(32))
        # How many steps an integer result may be off.
        self.steps = 0

    def of(self, *options: T) -> T:
        return self.choice(options)

    def chance(self, probability: float = 0.5) -> bool:
        return self.random() < probability

    def shape(self, least: int = 1, most: int = 4, empty: float = 0.03) -> list[int]:
        return [0 if self.chance(empty) else self.of(1, 1, 2, 3, 4, 5) for _ in range(self.randint(least, most))]

    def each(self, count: int, *options: T) -> list[T]:
        return [self.choice(options) for _ in range(count)]

    def axis(self, rank: int) -> int:
        return self.randrange(-rank, rank) if rank else 0

    def axes(self, rank: int, least: int = 0) -> list[int]:
        return [axis - rank * self.chance() for axis in self.sample(range(rank), self.randint(min(least, rank), rank))]

    def some(self, **choices: Sequence[Any]) -> dict[str, Any]:
        """Attributes, of which some are left to their defaults."""
        return {name: self.choice(options) for name, options in choices.items() if self.chance(0.75)}

    def values(self, shape: Sequence[int], dtype: Any = np.float32, low: float = -4, high: float = 4) -> np.ndarray:
        """Floats are often halves, which gives ties, zeros and the corners of rounding."""
        values = self.graph.random(tuple(shape), dtype, max(low, 0) if np.dtype(dtype).kind == "u" else low, high)
        return np.asarray(np.ceil(values * 2) / 2) if values.dtype.kind == "f" and self.chance(0.4) else values

    def given(self, values: Any, dtype: Any = None, quant: Quant | None = None) -> Tensor:
        self.graph.inputs.append(Tensor([np.array(values, dtype)] * CALLS, quant))
        return self.graph.inputs[-1]

    def data(self, shape: Sequence[int], dtype: Any = np.float32, low: float = -4, high: float = 4) -> Tensor:
        return self.given(self.values(shape, dtype, low, high))


# Adds one op to the graph of a draw, and returns its results.
Family = Callable[[Draw], list[Tensor]]


@dataclass(frozen=True)
class Corners:
    """A format's families. `observers` adds ops that pass a result on and that take its shape, without running them."""

    families: list[Family]
    new_graph: Callable[[Random], Graph]
    observers: Callable[[Graph, Tensor], list[Tensor]]
    targets: list[str]


@dataclass(frozen=True)
class Outcome:
    kind: str
    detail: str = ""


def mismatch(expected: Arrays, found: Arrays, steps: int) -> str | None:
    for position, (want, got) in enumerate(zip(map(unsaturated, expected), map(unsaturated, found), strict=True)):
        share = 5e-3 if want.dtype == np.float16 else 2e-4
        allowed = max(allowance(want, share), share / 10) if want.dtype.kind in "fc" else steps
        if distance(want, got) > allowed:
            return f"result {position}: {first_difference(want, got, allowed)}"
    return None


def interpreted(desk: Desk, graph: Graph) -> Arrays:
    np.savez(
        desk.folder / "in.npz", allow_pickle=False, **{f"t{at}": x.samples[0] for at, x in enumerate(graph.inputs)}
    )
    desk.run("run", graph.serialized(), "--output=out.npz", *["--inputs=in.npz"] * bool(graph.inputs))
    with np.load(desk.folder / "out.npz") as found:
        return list(found.values())


def rewritten_mismatch(desk: Desk, d: Draw, command: str) -> str | None:
    """How the runtime's results change once the command has rewritten the graph."""
    graph, (name, *flags) = d.graph, command.split()
    original, call = graph.serialized(), graph.calls()[0]
    if isinstance(expected := unguarded(lambda: graph.load(original)(call)), Fault):
        return None
    try:
        found = mismatch(expected, graph.load(desk.rewrite(name, original, *flags)[0])(call), d.steps)
    except (Failed, RuntimeError, ValueError) as error:
        found = str(error)
    return found and f"after {command}: {found}"


def make_dynamic(d: Draw, corners: Corners) -> None:
    """Only the first call keeps its data. Another shape in the second marks an axis as dynamic."""
    graph = d.graph
    for x in graph.inputs + graph.outputs:
        other = [length + (x in graph.outputs or d.chance(0.7)) for length in x.shape]
        x.samples = [x.samples[0], *[np.zeros(other, x.dtype)] * (CALLS - 1)]
    graph.outputs = [seen for x in graph.outputs + graph.inputs[:1] for seen in corners.observers(graph, x)]


def outcome_of(desk: Desk, corners: Corners, family: Family, seed: int) -> Outcome:
    d = Draw(f"{family.__name__} {seed}", corners.new_graph(Random(f"graph {family.__name__} {seed}")))
    try:
        graph = d.graph.returning(*family(d))
        expected = graph.load(graph.serialized())(graph.calls()[0])
    except (RuntimeError, ValueError) as error:
        return Outcome(REFUSED, str(error))
    # A kernel that reads memory which it never set gives nothing to compare with.
    if any(distance(x.samples[0], again) for x, again in zip(graph.outputs, expected, strict=True)):
        return Outcome(REFUSED, "its results vary")
    text, outcome = listing(graph), Outcome(AGREES)
    try:
        fault = mismatch(expected, interpreted(desk, graph), d.steps)
    except Failed as failure:
        outcome = Outcome(DECLINED, f"{' '.join(str(failure).split())}\n{text}")
        fault = rewritten_mismatch(desk, d, f"fit --target={d.choice(corners.targets)} --no-advice")
    if not fault and d.chance():
        make_dynamic(d, corners)
        text, fault = listing(graph), rewritten_mismatch(desk, d, "simplify --no-verify")
    return Outcome(WRONG, f"{fault}\n{text}") if fault else outcome


def outcomes(desk: Desk, corners: Corners, family: Family, seeds: Sequence[int]) -> Iterator[tuple[int, Outcome]]:
    with Worker(partial(outcome_of, desk, corners, family)) as worker:
        for seed in seeds:
            outcome = worker(seed)
            yield seed, outcome if isinstance(outcome, Outcome) else Outcome(REFUSED, outcome.detail)


def assert_means_the_same(desk: Desk, corners: Corners, family: Family, count: int) -> None:
    found = dict(outcomes(desk, corners, family, range(count)))
    assert not [f"seed {seed}: {outcome.detail}" for seed, outcome in found.items() if outcome.kind == WRONG]
    assert Outcome(AGREES) in found.values()
