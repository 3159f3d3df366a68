"""Graphs whose ops are run in the real runtime as they are added, which gives the shapes and values of results."""

from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np

from .compare import Arrays

DYNAMIC_LENGTHS = (1, 9, 4)
CALLS = len(DYNAMIC_LENGTHS)


class Runner(Protocol):
    """A loaded model. What the runtime refuses is a `RuntimeError` or a `ValueError`."""

    def __call__(self, arrays: Arrays) -> Arrays: ...

    def is_dynamic(self) -> bool: ...

    def interface(self, with_shapes: bool = True) -> dict[str, Any]:
        """All that a caller relies on."""


@dataclass(frozen=True)
class Quant:
    """One scale, or one for each position along `axis`."""

    scales: tuple[float, ...]
    zero: int = 0
    axis: int = 0


@dataclass(eq=False)
class Tensor:
    """`samples` holds its value in each test call. An axis whose length differs between them is dynamic."""

    samples: Arrays
    quant: Quant | None = None
    is_constant: bool = False
    is_state: bool = False
    is_sparse: bool = False
    # Its op has not run yet, so even its rank is unknown.
    is_pending: bool = False
    name: str = ""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.samples[0].shape

    @property
    def signature(self) -> list[int]:
        lengths = zip(*(sample.shape for sample in self.samples), strict=True)
        return [each[0] if len(set(each)) == 1 else -1 for each in lengths]

    @property
    def is_fed(self) -> bool:
        return not self.is_constant and not self.is_state

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.samples[0].dtype


@dataclass
class Op:
    name: str
    operands: list[Tensor | None]
    results: list[Tensor]
    options: dict[str, Any]

    def reads(self) -> list[Tensor]:
        """Its operands, and what its bodies capture."""
        return [x for x in self.operands if x] + [x for body in self.bodies() for x in body.captures()]

    def bodies(self) -> list["Graph"]:
        return [value for value in self.options.values() if isinstance(value, Graph)]


def constant(value: Any, dtype: Any = None, quant: Quant | None = None) -> Tensor:
    """Python's numbers become float32 and int32."""
    if dtype is None and not isinstance(value, np.ndarray | np.generic):
        dtype = {"f": np.float32, "i": np.int32, "b": np.bool_}[np.asarray(value).dtype.kind]
    return Tensor([np.array(value, dtype, order="C")] * CALLS, quant, is_constant=True)


def declared(shape: tuple[int, ...] = (), dtype: Any = np.float32, **fields: Any) -> Tensor:
    """A tensor of which only the type matters."""
    return Tensor([np.zeros(shape, dtype)] * CALLS, **fields)


@dataclass
class Graph:
    """Each format has a subclass, which writes and runs it."""

    inputs: list[Tensor] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def serialized(self, *bodies: Self) -> bytes:
        raise NotImplementedError

    def load(self, model: bytes) -> Runner:
        raise NotImplementedError

    def evaluate(self, op: Op, values: dict[Tensor, Arrays] | None = None) -> list[Arrays]:
        """The samples of each result, with `values` in place of the samples of those operands."""
        inputs = [tensor for tensor in dict.fromkeys(op.reads()) if tensor.is_fed]
        runner = self.load(replace(self, inputs=inputs, ops=[op], outputs=op.results).serialized())
        samples = [(values or {}).get(tensor, tensor.samples) for tensor in inputs]
        calls = [runner([each[call] for each in samples]) for call in range(CALLS)]
        return [list(result) for result in zip(*calls, strict=True)]

    def random(self, shape: tuple[int, ...], dtype: Any = np.float32, low: float = -2, high: float = 2) -> np.ndarray:
        if np.dtype(dtype).kind == "f":
            return np.asarray(self.rng.uniform(low, high, shape), dtype)
        if np.dtype(dtype).kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        return np.asarray(self.rng.integers(int(low), int(high), shape, endpoint=True), dtype)

    def input(
        self, shape: tuple[int, ...], dtype: Any = np.float32, low: float = -2, high: float = 2, **fields: Any
    ) -> Tensor:
        """A length of -1 is dynamic."""
        shapes = [tuple(length if size == -1 else size for size in shape) for length in DYNAMIC_LENGTHS]
        self.inputs.append(Tensor([self.random(each, dtype, low, high) for each in shapes], **fields))
        return self.inputs[-1]

    def weights(self, *shape: int) -> Tensor:
        return constant(self.random(shape, low=-0.5, high=0.5))

    def declare(self, name: str, operands: list[Any], results: list[Tensor], /, **options: Any) -> list[Tensor]:
        """Adds an op without running it. Operands that are not tensors become constants."""
        tensors = [x if x is None or isinstance(x, Tensor) else constant(x) for x in operands]
        self.ops.append(Op(name, tensors, results, options))
        return results

    def run(self, name: str, operands: list[Any], like: list[Tensor], /, **options: Any) -> list[Tensor]:
        """Adds an op whose results have the element types of `like`."""
        results = self.declare(
            name, operands, [declared((), x.dtype, quant=x.quant, is_pending=True) for x in like], **options
        )
        for result, samples in zip(results, self.evaluate(self.ops[-1]), strict=True):
            result.samples, result.is_pending = samples, False
        return results

    def op(self, name: str, *operands: Any, to: Any = None, quant: Quant | None = None, **options: Any) -> Tensor:
        """Adds an op with one result, which has the element type of the first operand unless `to` or `quant` differ."""
        like = declared((), to, quant=quant) if to else replace(operands[0], quant=quant or operands[0].quant)
        return self.run(name, list(operands), [like], **options)[0]

    def returning(self, *outputs: Tensor) -> Self:
        self.outputs = list(outputs)
        return self

    def calls(self) -> list[Arrays]:
        return [[tensor.samples[call] for tensor in self.inputs] for call in range(CALLS)]

    def captures(self) -> list[Tensor]:
        own = {*self.inputs, *(result for op in self.ops for result in op.results)}
        return [tensor for tensor in self.tensors() if tensor.is_fed and tensor not in own]

    def op_names(self) -> set[str]:
        return {name for op in self.ops for name in {op.name}.union(*(body.op_names() for body in op.bodies()))}

    def tensors(self) -> list[Tensor]:
        touched = [tensor for op in self.ops for tensor in op.reads() + op.results]
        return list(dict.fromkeys(self.inputs + touched + self.outputs))


def listing(graph: Graph) -> str:
    names = {tensor: f"t{position}" for position, tensor in enumerate(graph.tensors())}

    def show(x: Tensor | None) -> str:
        if not x:
            return "none"
        quant = f"<{x.quant.scales[0]:.5g}{'...' * (len(x.quant.scales) > 1)}, {x.quant.zero}>" if x.quant else ""
        values = x.samples[0].ravel()
        name = names[x] if not x.is_constant else str(values) if values.size <= 10 else "constant"
        return f"{name}:{x.dtype}{quant}{x.signature}"

    def options(op: Op) -> str:
        shown = {key: f"{{\n{listing(x)}}}" if isinstance(x, Graph) else x for key, x in op.options.items()}
        return " ".join(f"{key}={value}" for key, value in shown.items())

    lines = [
        f"{', '.join(map(show, op.results))} = {op.name}({', '.join(map(show, op.operands))}) {options(op)}"
        for op in graph.ops
    ]
    return "\n".join(f"    {line}" for line in [*lines, f"return {', '.join(names[x] for x in graph.outputs)}"])
