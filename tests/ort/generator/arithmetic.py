"""Elementwise ops, conversions and reductions, and the usual ways to write composite functions."""

import numpy as np

from ...differential.draft import TYPES, Draft, kind, real_values, require, step
from ...differential.graph import Tensor, constant, declared
from ..builder import cast, longs
from .forms import clip, opset, reduce, some_axes

FUNCTIONS = (
    "Abs Neg Sign Ceil Floor Round Sqrt Exp Log Sin Cos Tanh Erf Sigmoid Relu Relu HardSwish Reciprocal Softplus "
    "Softsign Selu Mish Gelu Atan Identity Dropout"
)


def pair(d: Draft, x: Tensor) -> list[Tensor]:
    other = d.partner(d.broadcastable(x.shape), x)
    return [x, other] if d.chance(0.7) else [other, x]


def almost(d: Draft, value: float) -> float:
    """The number that a pattern has, or now and then another."""
    return value if d.chance(0.9) else value * d.one_of(1.01, 2, -1)


@step("fil", weight=14)
def sum_or_product(d: Draft, x: Tensor) -> Tensor:
    return d.op(d.one_of("Add", "Sub", "Mul"), *pair(d, x))


@step("fil", weight=4)
def quotient(d: Draft, x: Tensor) -> Tensor:
    left, right = pair(d, x)
    require(not (np.abs(real_values(right)) <= 0.05).any())
    return (
        d.op("Div", left, right) if kind(x) == "f" or d.chance(0.6) else d.op("Mod", left, right, fmod=d.randint(0, 1))
    )


@step("fil", weight=4)
def variadic(d: Draft, x: Tensor) -> Tensor:
    more = [d.partner(x.shape, x)] * d.chance(0.2)
    return d.op(d.one_of("Max", "Min", "Max", "Min", "Sum", "Mean"), *pair(d, x), *more)


@step("f", weight=2)
def power(d: Draft, x: Tensor) -> Tensor:
    return d.op("Pow", x, d.filled(d.one_of(0, 1, 2, 2, 3, 0.5, -0.5, -1, 1.5), x, d.one_of((), (1,))))


@step("fil", weight=12)
def function(d: Draft, x: Tensor) -> Tensor:
    return d.op(d.choice(FUNCTIONS.split()), x)


@step("f", weight=4)
def activation(d: Draft, x: Tensor) -> Tensor:
    name = d.one_of("LeakyRelu", "Elu", "HardSigmoid", "HardSigmoid", "ThresholdedRelu", "PRelu")
    if name == "PRelu":
        return d.op(name, x, d.constant(tuple(d.one_of(1, size) for size in x.shape), x))
    y = d.op(name, x, alpha=d.one_of(0.2, 1 / 6, 1.5, -0.5))
    return d.op("Mul", x, y) if d.chance(0.3) else y


@step("fil", weight=4)
def bounded(d: Draft, x: Tensor) -> Tensor:
    return clip(d, x, *d.one_of((0, 6), (-1, 1), (0, 1), (-2, 3), (1, 2), (2, 1)))


@step("fil", weight=4)
def comparison(d: Draft, x: Tensor) -> Tensor:
    flags = d.op(d.one_of("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"), *pair(d, x), to=np.bool_)
    return d.op("Where", flags, *pair(d, x), to=x.dtype) if d.chance(0.6) else flags


@step("b", weight=6)
def logic(d: Draft, x: Tensor) -> Tensor:
    if d.chance(0.3):
        return d.op("Where", x, *pair(d, d.partner(x.shape, declared())), to=np.float32)
    return d.op("Not", x) if d.chance(0.3) else d.op(d.one_of("And", "Or", "Xor"), *pair(d, x))


@step(weight=5)
def conversion(d: Draft, x: Tensor) -> Tensor:
    if d.chance(0.2):
        x = cast(d.graph, x, d.one_of(np.float16, np.float64))
    return cast(d.graph, x, TYPES[d.choice("fffilb")])


@step("fil", weight=8, ranks=range(1, 7))
def reduction(d: Draft, x: Tensor) -> Tensor:
    name = d.one_of("Sum", "Sum", "Mean", "Mean", "Max", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp")
    require(kind(x) == "f" or name in ("Sum", "Max", "Min"))
    return reduce(d, f"Reduce{name}", x, some_axes(d, x.rank), keepdims=d.randint(0, 1))


@step("fi", weight=2, ranks=range(1, 7))
def position(d: Draft, x: Tensor) -> Tensor:
    if d.chance(0.3):
        return d.choice(d.graph.run("TopK", [x, longs([d.randint(1, 3)])], [x, longs(0)], axis=d.axis(x.rank)))
    options = {"keepdims": d.randint(0, 1)} | ({"select_last_index": 1} if d.chance(0.2) else {})
    return d.op(d.one_of("ArgMax", "ArgMin"), x, to=np.int64, axis=d.axis(x.rank), **options)


@step("fil", ranks=range(1, 7))
def running_sum(d: Draft, x: Tensor) -> Tensor:
    return d.op("CumSum", x, longs(d.axis(x.rank)), exclusive=d.randint(0, 1), reverse=d.randint(0, 1))


@step("f", weight=3, ranks=range(1, 7))
def softmax(d: Draft, x: Tensor) -> Tensor:
    return d.op(d.one_of("Softmax", "Softmax", "LogSoftmax"), x, axis=d.axis(x.rank))


@step("f", weight=2)
def written_gelu(d: Draft, x: Tensor) -> Tensor:
    scaled = d.op("Div", x, almost(d, 2**0.5)) if d.chance(0.7) else d.op("Mul", x, almost(d, 0.5**0.5))
    factors = [x, d.op("Add", d.op("Erf", scaled), almost(d, 1.0)), constant(almost(d, 0.5))]
    d.shuffle(factors)
    return d.op("Mul", d.op("Mul", *factors[:2]), factors[2])


@step("f", weight=2)
def written_hard_swish(d: Draft, x: Tensor) -> Tensor:
    return d.op("Div", d.op("Mul", x, clip(d, d.op("Add", x, almost(d, 3.0)), 0, 6)), almost(d, 6.0))


@step("f", weight=3, ranks=range(1, 6))
def written_layer_norm(d: Draft, x: Tensor) -> Tensor:
    first = [-1] if d.chance(0.6) else some_axes(d, x.rank)
    centred = d.op("Sub", x, reduce(d, "ReduceMean", x, first)) if d.chance(0.8) else x
    squares = d.op("Pow", centred, 2.0) if d.chance(0.7) else d.op("Mul", centred, centred)
    variance = reduce(d, "ReduceMean", squares, first if d.chance(0.9) else some_axes(d, x.rank))
    y = d.op("Div", centred, d.op("Sqrt", d.op("Add", variance, d.one_of(1e-2, 0.3))))
    shape = x.shape[-1:] if d.chance(0.7) else d.broadcastable(x.shape)
    return d.op("Add", d.op("Mul", y, d.constant(shape, x)), d.constant(shape, x))


@step("f", weight=4)
def round_trip(d: Draft, x: Tensor) -> Tensor:
    dtype, axis = d.one_of(np.uint8, np.int8), d.axis(x.rank) if x.rank and opset(d) >= 13 and d.chance(0.2) else None
    shape, options = ((), {}) if axis is None else ((x.shape[axis],), {"axis": axis})
    scale = constant(d.graph.random(shape, np.float32, 0.01, 0.1) if d.chance(0.7) else np.full(shape, 0.2, np.float32))
    zero = constant(d.graph.random(shape, dtype, 0, 127))
    steps = d.op("QuantizeLinear", x, scale, zero, to=dtype, **options)
    return d.op(
        "DequantizeLinear",
        steps,
        scale if d.chance(0.9) else constant(scale.samples[0] * 2),
        zero,
        to=np.float32,
        **options,
    )
