"""A random graph in the making, and the choices that all kinds of ops share."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from .graph import Graph, Quant, Tensor, constant, declared

T = TypeVar("T")
Shape = tuple[int, ...]

MAX_ELEMENTS = 2000
MAX_ATTEMPTS = 2000
TYPES = {"f": np.float32, "i": np.int32, "l": np.int64, "b": np.bool_, "q": np.int8, "u": np.uint8, "s": np.int16}


class Unsuitable(Exception):
    """The op cannot follow this tensor."""


def require(condition: object) -> None:
    if not condition:
        raise Unsuitable


Step = Callable[["Draft", Tensor], Tensor]
STEPS: dict[str, list[Step]] = {}


def step(kinds: str = "filbqu", weight: int = 1, ranks: Sequence[int] = range(7)) -> Callable[[Step], Step]:
    """Registers a way to go on from a tensor whose type has one of these letters in `TYPES`, or `q` for `s`."""

    def register(extend: Step) -> Step:
        @functools.wraps(extend)
        def checked(d: "Draft", x: Tensor) -> Tensor:
            require(kind(x).replace("s", "q") in kinds and x.rank in ranks)
            return extend(d, x)

        STEPS.setdefault(extend.__module__, []).extend([checked] * weight)
        return checked

    return register


def kind(x: Tensor) -> str:
    return next(letter for letter, dtype in TYPES.items() if x.dtype == dtype)


def real_values(x: Tensor) -> np.ndarray:
    values = np.concatenate(x.samples, axis=None, dtype=np.float64)
    return (values - x.quant.zero) * x.quant.scales[0] if x.quant else values


class Draft(Random):
    def __init__(self, seed: int, graph: Graph):
        super().__init__(seed)
        self.graph = graph
        graph.rng = np.random.default_rng(seed)
        self.has_non_finite, self.has_empty = self.chance(0.2), self.chance(0.08)
        self.is_body = False

    def first_input(self, shape: list[int], like: Tensor) -> Tensor:
        if shape and self.chance(0.2):
            for _ in range(self.one_of(1, 1, 2)):
                shape[self.one_of(0, self.axis(len(shape)))] = -1
        if shape and self.has_empty and self.chance(0.6):
            shape[self.axis(len(shape))] = 0
        return self.input(tuple(shape), like)

    def grow(self, first: Tensor, modules: Sequence[ModuleType], theme: ModuleType) -> Graph:
        """Adds the steps of the modules, mostly those of the theme, and chooses the outputs."""
        steps = [each for module in [*modules, *[theme] * 8] for each in STEPS[module.__name__]]
        graph, last, size = self.graph, first, self.randint(2, 10)
        for _ in range(MAX_ATTEMPTS):
            if len(graph.ops) >= size:
                break
            tensors = graph.inputs + [x for op in graph.ops for x in op.results if x.dtype in TYPES.values()]
            last = self.extend(steps, last if self.chance(0.9) else self.choice(tensors)) or last
        require(graph.ops)
        read = {x for op in graph.ops for x in op.reads()}
        outputs = [x for op in graph.ops for x in op.results if self.chance(0.1 if x in read else 0.9) or x is last]
        outputs += [x for x in graph.inputs if self.chance(0.04)]
        return graph.returning(*self.sample(outputs, len(outputs)))

    def extend(self, steps: list[Step], x: Tensor) -> Tensor | None:
        """Adds a few ops after `x`, or leaves the graph as it is."""
        inputs, ops = len(self.graph.inputs), len(self.graph.ops)
        try:
            last = self.choice(steps)(self, x)
            for result in (result for op in self.graph.ops[ops:] for result in op.results):
                self.require_usable(result)
            require(last.dtype in TYPES.values())
            return last
        except (Unsuitable, RuntimeError, ValueError, ZeroDivisionError):
            del self.graph.inputs[inputs:], self.graph.ops[ops:]
            return None

    def require_usable(self, x: Tensor) -> None:
        least = 0 if self.has_empty else 1
        require(all(each.ndim == x.rank <= 6 and least <= each.size <= MAX_ELEMENTS for each in x.samples))
        if x.dtype.kind != "c":
            sizes = np.abs(real_values(x))
            sizes = sizes[np.isfinite(sizes)] if self.has_non_finite else sizes
            require(sizes.max(initial=0) < (1e5 if x.dtype.kind == "f" else 2**30))

    def body(self, x: Tensor, steps: Sequence[Step]) -> Graph:
        """A graph that makes a tensor like `x` of it, with a few of these steps."""
        outer, last = self.graph, x
        self.graph, self.is_body = replace(outer, inputs=[x], ops=[]), True
        try:
            for _ in range(self.randint(1, 3)):
                last = self.choice(steps)(self, last)
            require((last.signature, last.dtype, last.quant) == (x.signature, x.dtype, x.quant))
            return self.graph.returning(last)
        finally:
            self.graph, self.is_body = outer, False

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def one_of(self, *options: T) -> T:
        return self.choice(options)

    def shape(self, rank: int) -> Shape:
        sizes = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 8) if rank < 5 else (1, 2, 2, 3, 4)
        return tuple(1 if rank > 2 and axis == 0 and self.chance(0.5) else self.choice(sizes) for axis in range(rank))

    def axis(self, rank: int) -> int:
        return self.randrange(-rank, rank)

    def activation(self) -> int:
        return self.one_of(0, 0, 0, 0, 1, 2, 3)

    def indices(self, values: Any, wide: float = 0.15) -> Tensor:
        return constant(values, np.int64 if self.chance(wide) else np.int32)

    def quant(self, dtype: Any, span: float | None = None) -> Quant:
        least = int(np.iinfo(dtype).min)
        if dtype == np.int16:
            return Quant((float(np.float32((span or 8) / 65536 * self.one_of(1, self.uniform(1, 3)))),))
        scale = (span or self.one_of(1, 2, 4, 8, 16)) / 256 * self.one_of(1, self.uniform(0.7, 1.6), self.uniform(1, 3))
        return Quant((float(np.float32(scale)),), least + self.one_of(0, 128, 128, *self.sample(range(60, 200), 4)))

    def limits(self, like: Tensor) -> tuple[float, float]:
        if like.quant:
            return np.iinfo(like.dtype).min, np.iinfo(like.dtype).max
        if kind(like) == "f":
            return self.one_of((-2, 2), (-2, 2), (-8, 8), (0.1, 3))
        return self.one_of((-9, 9), (0, 5), (1, 9), (-300, 300), (-(2**25), 2**25))

    def input(self, shape: Shape, like: Tensor) -> Tensor:
        x = self.graph.input(shape, like.dtype, *self.limits(like), quant=like.quant)
        if kind(x) == "f":  # One call has ties, zeros and halves.
            x.samples[-1] = np.asarray(np.ceil(x.samples[-1] * 2) / 2)
        if kind(x) == "f" and self.has_non_finite and self.chance(0.7):
            x.samples[1] = self.spoiled(x.samples[1])
        return x

    def spoiled(self, values: np.ndarray) -> np.ndarray:
        """The values with infinities or NaNs among them."""
        odd = self.one_of([-np.inf], [-np.inf], [np.inf], [np.inf, -np.inf], [np.nan], [np.nan, np.inf, -np.inf, -0.0])
        is_hit = self.graph.rng.random(values.shape) < max(self.one_of(0, 0.3), 1.5 / max(values.size, 2))
        return np.asarray(np.where(is_hit, self.graph.rng.choice(odd, values.shape), values), values.dtype)

    def constant(self, shape: Shape, like: Tensor) -> Tensor:
        if kind(like) == "f" and self.has_non_finite and self.chance(0.1):
            return constant(self.spoiled(self.graph.random(shape)))
        if self.chance(0.3):
            return self.filled(self.one_of(0, 0, 1, 1, -1, 2, 3, 6, 0.5, -0.5), like, shape)
        return constant(self.graph.random(shape, like.dtype, *self.limits(like)), quant=like.quant)

    def filled(self, value: float, like: Tensor, shape: Shape = ()) -> Tensor:
        if like.quant:
            value = np.clip(round(value / like.quant.scales[0]) + like.quant.zero, *self.limits(like))
        return constant(np.full(shape, value).astype(like.dtype), quant=like.quant)

    def partner(self, shape: Shape, like: Tensor, rescaled: bool = False) -> Tensor:
        """A further operand: a tensor that the graph has already, a constant or an input."""
        known = [x for x in self.graph.tensors() if (x.shape, x.dtype) == (shape, like.dtype)]
        known = [x for x in known if not x.is_state and not x.is_sparse]
        known = [x for x in known if x.quant == like.quant or (rescaled and x.quant and len(x.quant.scales) == 1)]
        if known and self.chance(0.5):
            return self.choice(known)
        if rescaled and like.quant and self.chance(0.7):
            like = declared((), like.dtype, quant=self.quant(like.dtype))
        return self.constant(shape, like) if self.is_body or self.chance(0.6) else self.input(shape, like)

    def broadcastable(self, shape: Shape) -> Shape:
        """A shape that broadcasts with this one."""
        if self.chance(0.4):
            return shape
        if self.chance(0.4):
            return shape[self.one_of(-1, len(shape)) :]
        other = tuple(self.one_of(1, size, size if size > 1 else 3) for size in shape)
        return other[self.randint(0, len(shape)) :] if self.chance(0.8) else (self.one_of(1, 2), *other)

    def factors(self, count: int, rank: int) -> list[int]:
        """A shape with this many elements."""
        require(rank or count == 1)
        shape, prime = [1] * rank, 2
        if not count:
            return self.sample([0, *self.shape(rank - 1)], rank)
        while count > 1:
            while count % prime:
                prime += 1
            shape[self.randrange(rank)] *= prime
            count //= prime
        return shape

    def op(self, name: str, *operands: Any, **options: Any) -> Tensor:
        require(all(x.rank <= 6 and math.prod(x.shape) <= MAX_ELEMENTS for x in operands if isinstance(x, Tensor)))
        return self.graph.op(name, *operands, **options)

    def rescaled(self, x: Tensor, gain: float = 1, same: float = 0.3) -> Quant | None:
        """The quantization of a result whose values are about `gain` times those of `x`."""
        if not x.quant or (gain == 1 and self.chance(same)):
            return x.quant
        return self.quant(x.dtype, x.quant.scales[0] * 256**x.dtype.itemsize * gain)
