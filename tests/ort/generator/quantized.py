"""Graphs as a quantizer writes them for an NPU: each op lies between a dequantize and a quantize."""

import math
from random import Random
from typing import Any

import numpy as np

from ...differential import graph
from ...differential.draft import STEPS, Draft, Shape, require, step
from ...differential.graph import Tensor, constant, declared
from ..builder import Graph
from . import arithmetic, layers, movement


def stored_type(d: Draft) -> Any:
    """That of the graph's activations."""
    return next((op.results[0].dtype for op in d.graph.ops if op.name == "QuantizeLinear"), None)


def requantized(d: Draft, x: Tensor, dtype: Any = None) -> Tensor:
    """Through the range of its values, as calibration would find it."""
    require(x.dtype == np.float32)
    dtype = np.dtype(dtype or stored_type(d))
    values, limits = np.concatenate([*x.samples, [0]], axis=None), np.iinfo(dtype)
    require(np.isfinite(values).all())
    scale = np.float32(max(np.ptp(values), 1e-3) / (limits.max - limits.min))
    zero = constant(np.clip(round(limits.min - values.min() / scale), limits.min, limits.max), dtype)
    return d.op("DequantizeLinear", d.op("QuantizeLinear", x, scale, zero, to=dtype), scale, zero, to=np.float32)


def dequantized_constant(d: Draft, shape: Shape, dtype: Any, scale: float, axis: int | None = None) -> Tensor:
    each = () if axis is None else (shape[axis],)
    stored, options = constant(d.graph.random(shape, dtype, -100, 100)), {} if axis is None else {"axis": axis}
    return d.op(
        "DequantizeLinear", stored, np.full(each, scale, np.float32), np.zeros(each, dtype), to=np.float32, **options
    )


def parameters(d: Draft, x: Tensor, shape: Shape) -> list[Tensor]:
    """Weights whose first axis counts the outputs, and at times a bias."""
    source, axis = next(op for op in d.graph.ops if x in op.results), d.one_of(None, 0)
    assert source.operands[1]
    scale = float(source.operands[1].samples[0]) * 0.004
    weights = dequantized_constant(d, shape, np.int8, 0.004, axis)
    return [weights, *([dequantized_constant(d, shape[:1], np.int32, scale, axis)] if d.chance(0.7) else [])]


def is_dequantized(d: Draft, x: Tensor) -> bool:
    return any(op.name == "DequantizeLinear" and x in op.results for op in d.graph.ops)


@step("f", weight=3, ranks=[2, 3, 4])
def weighted(d: Draft, x: Tensor) -> Tensor:
    require(is_dequantized(d, x))
    if x.rank == 2:
        y = d.op("Gemm", x, *parameters(d, x, (d.randint(1, 6), x.shape[1])), transB=1)
    elif d.chance(0.25):
        y = d.op("MatMul", x, dequantized_constant(d, (x.shape[-1], d.randint(1, 6)), np.int8, 0.004))
    else:
        (sizes, options), groups = layers.window(d, x.rank - 2), d.one_of(1, 1, x.shape[1])
        shape = (groups * d.randint(1, 3), x.shape[1] // groups, *sizes)
        y = d.op("Conv", x, *parameters(d, x, shape), group=groups, **options)
    return requantized(d, d.op("Relu", y) if d.chance(0.2) else y)


@step("f", weight=2)
def combination(d: Draft, x: Tensor) -> Tensor:
    require(is_dequantized(d, x) and math.prod(x.shape))
    others = [y for op in d.graph.ops for y in op.results if y.shape == x.shape and is_dequantized(d, y)]
    other = d.choice(others) if d.chance(0.6) else dequantized_constant(d, x.shape[-1:], np.int8, 0.02)
    return requantized(d, d.op(d.one_of("Add", "Add", "Mul", "Sub"), x, other))


@step("f", weight=6)
def unit(d: Draft, x: Tensor) -> Tensor:
    require(is_dequantized(d, x))
    computed = [layers.pool, layers.resize, arithmetic.function, arithmetic.function, arithmetic.reduction]
    moves = [movement.transpose, movement.reshape, movement.slices, movement.join, movement.padding]
    y = d.choice([*computed, arithmetic.bounded, *moves])(d, x)
    return requantized(d, y) if d.chance(0.95) else y


def quantized_graph(seed: int) -> graph.Graph:
    """Its ends are floats, or at times the stored integers."""
    d = Draft(seed, Graph(opset=Random(f"opset {seed}").choice([13, 13, 17, 19, 21, 21])))
    d.has_non_finite = d.has_empty = False
    assert isinstance(d.graph, Graph)
    dtype = d.one_of(np.uint8, np.uint8, np.int8, np.uint16 if d.graph.opset >= 21 else np.uint8)
    shape = (d.one_of(1, 1, 2), d.one_of(1, 3, 4, 8), *(d.randint(1, 9) for _ in range(d.one_of(0, 1, 2, 2, 2))))
    last = requantized(d, d.input(shape, declared()), dtype)
    for _ in range(d.randint(1, 6)):
        steps = STEPS[__name__]
        last = d.extend(steps, last) or d.extend(steps, last) or last
    g = d.graph.returning(last)
    if d.chance(0.2) and g.ops[-1].name == "DequantizeLinear" and len(g.ops) > 2:
        g.outputs = [x for x in g.ops.pop().operands[:1] if x]
    if d.chance(0.2) and len(g.ops) > 2 and sum(g.inputs[0] in op.reads() for op in g.ops) == 1:
        g.inputs[0] = g.ops.pop(0).results[0]
    return g
