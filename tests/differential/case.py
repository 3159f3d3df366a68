"""Checks what a command makes of a graph against its format's runtime, and shrinks the graphs on which it fails."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from random import Random
from typing import Any

import numpy as np

from ..tool import Desk, Failed
from .compare import Arrays, allowance, distance, first_difference
from .draft import Unsuitable, real_values
from .graph import CALLS, Graph, Runner, Tensor, listing
from .guards import Fault, Guard, isolated, unguarded
from .promises import open_results, upsets_xnnpack

# A way to make a model of a graph, with the graph's inputs and outputs: the main graph, and then any bodies.
Frame = Callable[[Graph], list[Graph]]

NOISE_TRIALS = 16


@dataclass(frozen=True)
class Format:
    """`load_optimised` loads a model as applications do, with the kernels and fusions that the plain runner avoids."""

    extension: str
    targets: list[str]
    random_graph: Callable[[int], Graph]
    frames: list[Frame]
    load_optimised: Callable[[bytes], Runner]
    # The ops with a meaning that no graph can be tried with, each with the reason.
    untried: dict[str, str]

    def commands(self, seed: int) -> list[str]:
        """`simplify`, and `fit` for one target. Both have `--exact` for one seed in four."""
        choices = Random(f"commands {seed}")
        exact = " --exact" * (choices.random() < 0.25)
        objective = " --objective=placement" * (choices.random() < 0.5)
        return [f"simplify{exact}", f"fit --target={choices.choice(self.targets)} --no-advice{objective}{exact}"]


def as_it_is(graph: Graph) -> list[Graph]:
    return [graph]


def framed(graph: Graph, frame: Frame) -> bytes:
    main, *bodies = frame(graph)
    return main.serialized(*bodies)


def outputs_of(runner: Runner, graph: Graph) -> list[Arrays]:
    """The samples of each output. A model whose dynamic shapes were pinned takes only the first call."""
    calls = graph.calls()[:1] if is_pinned(runner, graph) else graph.calls()
    return [list(output) for output in zip(*map(runner, calls), strict=True)]


def is_pinned(runner: Runner, graph: Graph) -> bool:
    return any(-1 in x.signature for x in graph.inputs) and not runner.is_dynamic()


def gap(expected: Arrays, actual: Arrays) -> float:
    return max(map(distance, expected, actual))


def is_dependable(graph: Graph, frame: Frame) -> bool:
    """Whether the runtime gives for the whole graph what it gave op by op."""
    outputs = outputs_of(graph.load(framed(graph, frame)), graph)
    return all(gap(tensor.samples, output) == 0 for tensor, output in zip(graph.outputs, outputs, strict=True))


def dependable_graph(format: Format, seed: int) -> tuple[Graph, Frame] | None:
    try:
        graph = format.random_graph(seed)
    except Unsuitable:
        return None
    is_static = all(-1 not in x.signature for x in graph.tensors())
    frames = [*Random(f"frame {seed}").choices(format.frames, k=is_static and seed % 7 == 0), as_it_is]
    return next(((graph, frame) for frame in frames if unguarded(partial(is_dependable, graph, frame)) is True), None)


def jittered(samples: Arrays, tensor: Tensor, rng: np.random.Generator) -> Arrays:
    signs = [rng.choice([-1, 1], x.shape if rng.random() < 0.5 else ()) for x in samples]
    if tensor.quant:
        limits = np.iinfo(tensor.dtype)
        moved = [np.clip(x.astype(int) + sign, limits.min, limits.max) for x, sign in zip(samples, signs, strict=True)]
    elif tensor.dtype == np.float32:
        moved = [x + sign * allowance(x, 1e-6) for x, sign in zip(samples, signs, strict=True)]
    else:
        moved = samples
    return [np.asarray(x, tensor.dtype) for x in moved]


def noise(graph: Graph) -> np.ndarray:
    """How far each output moves in each call when every op rounds differently."""
    rng, spreads = np.random.default_rng(0), np.zeros((len(graph.outputs), CALLS))
    for _ in range(NOISE_TRIALS):
        values: dict[Tensor, Arrays] = {}
        for op in graph.ops:
            # A step may take an operand out of an op's domain.
            if not isinstance(outcome := unguarded(partial(graph.evaluate, op, values)), Fault):
                values |= {x: jittered(samples, x, rng) for x, samples in zip(op.results, outcome, strict=True)}
        gaps = [list(map(distance, x.samples, values.get(x, x.samples))) for x in graph.outputs]
        spreads = np.maximum(spreads, gaps)
    return spreads


def refines(new: Any, old: Any) -> bool:
    """Equal, but that a dynamic length may have been found to be fixed."""
    if isinstance(new, list) and isinstance(old, list):
        return len(new) == len(old) and all(map(refines, new, old))
    return bool(new == old or old == -1)


def compare(graph: Graph, original: bytes, result: bytes, is_exact: bool) -> Fault | None:
    runner = graph.load(result)
    with_shapes = not is_pinned(runner, graph)
    has, had = runner.interface(with_shapes), graph.load(original).interface(with_shapes)
    if has | {"outputs": None} != had | {"outputs": None} or not refines(has.get("outputs"), had.get("outputs")):
        return Fault("interface", f"{had} became {has}")
    spreads, open_ = cache(partial(noise, graph)), open_results(graph, is_exact)
    for position, (tensor, samples) in enumerate(zip(graph.outputs, outputs_of(runner, graph), strict=True)):
        for call, actual in enumerate(samples):
            difference = 0 if (tensor, call) in open_ else distance(tensor.samples[call], actual)
            allowed = 0 if is_exact else max(map(allowance, tensor.samples))
            if difference > allowed and not is_exact:
                # Where rounding alone changes a shape, that excuses no other call.
                allowed += 2 * max(x for at, x in enumerate(spreads()[position]) if at == call or np.isfinite(x))
            if difference > allowed:
                detail = first_difference(tensor.samples[call], actual, allowed)
                return Fault("wrong", f"output {position} in call {call}: {detail}, where {allowed:.4g} is allowed")
    return None


def ranges(graph: Graph) -> list[str]:
    """Flags that state the range of each integer input."""
    integers = [(at, real_values(x)) for at, x in enumerate(graph.inputs) if x.dtype in (np.int32, np.int64)]
    return [f"--range=t{at}={x.min():.0f}:{x.max():.0f}" for at, x in integers if x.size]


@dataclass
class Case:
    """A graph under test. `states_ranges` tells the commands what its integer inputs hold."""

    format: Format
    desk: Desk
    graph: Graph
    frame: Frame = as_it_is
    states_ranges: bool = False
    guard: Guard = isolated

    def __post_init__(self) -> None:
        self.original = framed(self.graph, self.frame)
        self.passed: set[tuple[bytes, bool]] = set()

    @staticmethod
    def of_seed(format: Format, desk: Desk, seed: int, guard: Guard = isolated) -> "Case | None":
        """`None` if the runtime itself fails on the graph."""
        found = guard(partial(dependable_graph, format, seed))
        return Case(format, desk, *found, seed % 2 == 0, guard) if isinstance(found, tuple) else None

    def op_names(self) -> set[str]:
        return {name for graph in self.frame(self.graph) for name in graph.op_names()}

    def arguments(self, command: str) -> list[str]:
        return command.split() + (ranges(self.graph) if self.states_ranges else [])

    def check(self, command: str) -> Fault | None:
        name, *flags = self.arguments(command)
        try:
            result, report = self.rewritten(name, flags)
        except Failed as failure:
            return Fault("error", str(failure))
        if dropped := [each for each in report["dropped"] if "amplifies" not in each["reason"]]:
            return Fault("dropped", "{name} at {location}: {reason}".format(**dropped[0]))
        fault = self.judge(result, "--exact" in flags)
        return fault and replace(fault, detail=f"{fault.detail}; after {[each['name'] for each in report['rewrites']]}")

    def rewritten(self, name: str, flags: list[str]) -> tuple[bytes, Any]:
        try:
            return self.desk.rewrite(name, self.original, *flags)
        except Failed as failure:
            if "--shape" not in str(failure):
                raise
        shapes = [f"--shape=t{at}={list(x.shape)}" for at, x in enumerate(self.graph.inputs) if -1 in x.signature]
        return self.desk.rewrite(name, self.original, *flags, *shapes)

    def judge(self, result: bytes, is_exact: bool) -> Fault | None:
        if (result, is_exact) in self.passed:
            return None
        if fault := self.guard(lambda: compare(self.graph, self.original, result, is_exact)):
            return fault
        fault = None if upsets_xnnpack(self.graph) else self.optimised_fault(result)
        if fault and not self.optimised_fault(self.original):
            return fault
        self.passed.add((result, is_exact))
        return None

    def optimised_fault(self, model: bytes) -> Fault | None:
        outcome = self.guard(lambda: outputs_of(self.format.load_optimised(model), self.graph))
        return Fault("optimised", outcome.detail) if isinstance(outcome, Fault) else None

    def shrunk(self, command: str, kind: str) -> "Case":
        """A case with as few ops and outputs as still show this kind of fault."""
        for graph in smaller_graphs(self.graph):
            if not graph.inputs or self.guard(partial(is_dependable, graph, self.frame)) is not True:
                continue
            case = replace(self, graph=graph)
            if (fault := case.check(command)) and fault.kind == kind:
                return case.shrunk(command, kind)
        return self


def assert_sound(format: Format, desk: Desk, seed: int) -> None:
    case = Case.of_seed(format, desk, seed)
    assert case
    for command in format.commands(seed):
        assert case.check(f"{command} --no-verify") is None, f"{command}\n{listing(case.graph)}"


def part(graph: Graph, outputs: list[Tensor], without: int | None = None) -> Graph:
    """What `outputs` need, with inputs in place of the results of the op at `without`."""
    needed, ops = set(outputs), []
    for position, op in reversed(list(enumerate(graph.ops))):
        if position != without and needed.intersection(op.results):
            ops.append(op)
            needed.update(op.reads())
    made = {result for op in ops for result in op.results}
    inputs = [x for x in graph.tensors() if x in needed - made and x.is_fed]
    return replace(graph, inputs=inputs, ops=ops[::-1], outputs=outputs)


def smaller_graphs(graph: Graph) -> Iterator[Graph]:
    ends = [part(graph, op.results) for op in graph.ops]
    yield from (end for end in ends if len(end.ops) < len(graph.ops))
    yield from (part(graph, graph.outputs, without=position) for position in reversed(range(len(graph.ops))))
    if len(graph.outputs) > 1:
        yield from (part(graph, [x for x in graph.outputs if x is not output]) for output in graph.outputs)
