"""Ops that few models have."""

import functools

import numpy as np
import onnx

from ...differential.draft import Draft, require, step
from ...differential.graph import CALLS, Tensor, constant, declared
from .. import catalogue
from ..builder import UNTYPED, cast, longs
from .arithmetic import pair
from .forms import opset, reduce, some_axes
from .movement import RANKED, indices, shortest

FUNCTIONS = "Acos Acosh Asin Asinh Atanh Cosh Sinh Tan Celu Shrink Swish"
NODES = catalogue.NODES + catalogue.LATER_NODES.strip().splitlines()


@functools.cache
def parsed(text: str) -> onnx.NodeProto:
    return onnx.parser.parse_node(text.strip())


def stock_operand(d: Draft, name: str, x: Tensor) -> Tensor:
    if name in catalogue.WEIGHTS:
        return constant(catalogue.WEIGHTS[name])
    data = catalogue.INPUTS[name]
    if data.dtype == np.float32:
        return d.partner(data.shape, x) if d.chance(0.3) else d.input(data.shape, x)
    d.graph.inputs.append(Tensor([data] * CALLS))
    return d.graph.inputs[-1]


@step("f", weight=30)
def catalogued(d: Draft, x: Tensor) -> Tensor:
    node = parsed(d.choice(NODES))
    operands = [stock_operand(d, name, x) if name else None for name in node.input]
    options = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    name = f"{node.domain}.{node.op_type}".lstrip(".")
    return d.graph.run(name, operands, [declared((), UNTYPED) for _ in node.output], **options)[0]


@step("f", weight=8)
def function(d: Draft, x: Tensor) -> Tensor:
    return d.op(d.choice(FUNCTIONS.split()), x)


@step("f", weight=2)
def finiteness(d: Draft, x: Tensor) -> Tensor:
    name, options = d.one_of(("IsNaN", {}), ("IsInf", {}), ("IsInf", {"detect_negative": 0}))
    flags = d.op(name, x, to=np.bool_, **options)
    return d.op("Where", flags, d.filled(0, x), x, to=x.dtype) if d.chance(0.6) else flags


@step("f")
def gated(d: Draft, x: Tensor) -> Tensor:
    return d.op("SwiGLU", x, d.partner(x.shape, x))


@step("il", weight=12)
def bits(d: Draft, x: Tensor) -> Tensor:
    name = d.one_of("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "BitShift")
    if name == "BitShift":
        amount = constant(d.randint(0, 7), np.uint8)
        shifted = d.op(name, cast(d.graph, x, np.uint8), amount, direction=d.one_of("LEFT", "RIGHT"))
        return cast(d.graph, shifted, x.dtype)
    return d.op(name, x) if name == "BitwiseNot" else d.op(name, *pair(d, x))


@step("i", weight=3)
def same_bits(d: Draft, x: Tensor) -> Tensor:
    unsigned = d.graph.run("BitCast", [x], [declared((), np.uint32)], to=onnx.TensorProto.UINT32)
    return d.graph.run("BitCast", unsigned, [x], to=onnx.TensorProto.INT32)[0]


@step("filb", weight=2)
def like_another(d: Draft, x: Tensor) -> Tensor:
    if d.chance(0.3):
        return d.op("Size", x, to=np.int64)
    if x.rank == 2:
        return d.op("EyeLike", x, k=d.randint(-1, 1))
    other = d.partner((), declared((), d.one_of(np.float32, np.int32)))
    return d.op("CastLike", x, other, to=other.dtype)


@step("f", weight=8, ranks=range(2, 6))
def normalization(d: Draft, x: Tensor) -> Tensor:
    axis, channels = d.axis(x.rank), x.shape[1]
    match d.randrange(6):
        case 0:
            return d.op("LpNormalization", x, axis=axis, p=d.randint(1, 2))
        case 1:
            return d.op("LRN", x, size=d.one_of(1, 3, 5), alpha=0.3)
        case 2:
            axes = sorted(each % x.rank for each in some_axes(d, x.rank))
            # The deviation of a few equal numbers is rounding noise, by which the op divides.
            require(all(sample.std(tuple(axes)).min() > 0.1 for sample in x.samples if sample.size))
            return d.op("MeanVarianceNormalization", x, axes=axes)
        case 3:
            return d.op("RMSNormalization", x, d.graph.weights(*x.shape[axis:]), axis=axis, epsilon=0.01)
        case 4:
            require(opset(d) >= 21)
            scale, shift = d.graph.weights(channels), d.graph.weights(channels)
            return d.op("GroupNormalization", x, scale, shift, num_groups=d.one_of(1, 2, channels), epsilon=0.01)
    return d.op("Hardmax", x, axis=axis)


@step("f", weight=2, ranks=range(3, 6))
def norm_pool(d: Draft, x: Tensor) -> Tensor:
    sizes = [d.randint(1, shortest(x, axis)) for axis in range(2, x.rank)]
    return d.op("GlobalLpPool", x) if d.chance(0.4) else d.op("LpPool", x, kernel_shape=sizes, p=d.randint(1, 2))


@step("f", weight=2, ranks=RANKED)
def accumulation(d: Draft, x: Tensor) -> Tensor:
    if opset(d) >= 26:
        return d.op("CumProd", x, longs(d.axis(x.rank)), exclusive=d.randint(0, 1), reverse=d.randint(0, 1))
    return reduce(d, "ReduceLogSum", d.op("Exp", x), some_axes(d, x.rank), keepdims=d.randint(0, 1))


@step("filb", weight=6, ranks=RANKED)
def selection(d: Draft, x: Tensor) -> Tensor:
    axis = d.axis(x.rank)
    match d.randrange(4):
        case 0:
            return d.op("Compress", x, d.partner((shortest(x, axis),), declared((), np.bool_)), axis=axis)
        case 1:
            return d.op("NonZero", x, to=np.int64)
        case 2:
            return d.choice(d.graph.run("Unique", [x], [x, *[longs(0)] * 3], sorted=d.randint(0, 1)))
    return d.op("Trilu", x, longs(d.randint(-1, 1)), upper=d.randint(0, 1))


@step("fil", weight=4, ranks=RANKED)
def rearrangement(d: Draft, x: Tensor) -> Tensor:
    if x.rank > 1 and d.chance(0.3):
        lengths = constant(d.graph.random(x.shape[:1], np.int64, 1, shortest(x, 1)))
        return d.op("ReverseSequence", x, lengths, batch_axis=0, time_axis=1)
    axis = d.randrange(x.rank)
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    options = {"reduction": d.one_of("add", "mul")} if d.chance(0.3) else {}
    name = "Scatter" if opset(d) < 11 else "ScatterElements"
    return d.op(name, x, indices(d, shape, shortest(x, axis)), d.partner(shape, x), axis=axis, **options)


@step("l", weight=6, ranks=range(5))
def one_hot(d: Draft, x: Tensor) -> Tensor:
    values = d.one_of([0.0, 1.0], [-1.0, 2.5])
    return d.op("OneHot", x, longs(d.randint(1, 6)), values, to=np.float32, axis=d.axis(x.rank + 1))


@step("f", weight=8, ranks=[4])
def upsample(d: Draft, x: Tensor) -> Tensor:
    require(opset(d) < 11)
    scales = [1.0, 1.0, d.one_of(1.0, 2.0), d.one_of(2.0, 3.0)]
    return d.op("Upsample" if opset(d) < 10 else "Resize", x, scales, mode=d.one_of("nearest", "linear"))
