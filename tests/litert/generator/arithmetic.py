"""Elementwise ops, conversions and reductions."""

import math
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import TensorType

from ...differential.draft import TYPES, Draft, kind, real_values, require, step
from ...differential.graph import Quant, Tensor, constant, declared

COMPARISONS = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
CLAMPS = ["RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"]


def pair(d: Draft, x: Tensor, rescaled: bool = True) -> list[Tensor]:
    other = d.partner(d.broadcastable(x.shape), x, rescaled)
    return [x, other] if d.chance(0.7) else [other, x]


@step("filqu", weight=14)
def sum_or_product(d: Draft, x: Tensor) -> Tensor:
    name = d.one_of("ADD", "SUB", "MUL")
    return d.op(name, *pair(d, x), quant=d.rescaled(x), fusedActivationFunction=d.activation())


@step("fi", weight=4)
def quotient(d: Draft, x: Tensor) -> Tensor:
    left, right = pair(d, x)
    require(not (np.abs(real_values(right)) <= 0.05).any())
    name = d.one_of("DIV", "DIV", "FLOOR_DIV", "FLOOR_MOD")
    require(name == "DIV" or max(left.rank, right.rank) <= 4)
    return d.op(name, left, right, **({"fusedActivationFunction": d.activation()} if name == "DIV" else {}))


@step("filqu", weight=4, ranks=range(5))
def extreme(d: Draft, x: Tensor) -> Tensor:
    return d.op(d.one_of("MAXIMUM", "MINIMUM"), *pair(d, x, rescaled=False))


@step("fiq", ranks=range(4))
def squared_difference(d: Draft, x: Tensor) -> Tensor:
    return d.op("SQUARED_DIFFERENCE", *pair(d, x), quant=d.rescaled(x, 2))


@step("fi", weight=2, ranks=range(5))
def power(d: Draft, x: Tensor) -> Tensor:
    return d.op("POW", x, d.filled(d.one_of(0, 1, 2, 3, 4, 0.5, -0.5, -1, 1.5), x, d.one_of((), (1,), x.shape)))


@step("f")
def sum_of_several(d: Draft, x: Tensor) -> Tensor:
    return d.op("ADD_N", x, *(d.partner(x.shape, x) for _ in range(d.randint(1, 3))))


@step("fqu", weight=6)
def activation(d: Draft, x: Tensor) -> Tensor:
    name = d.choice([*CLAMPS, *CLAMPS, "HARD_SWISH", "ELU", "LEAKY_RELU", "GELU"])
    options: dict[str, Any] = {
        "LEAKY_RELU": {"alpha": d.one_of(0.2, -0.5, 1.5, 0)},
        "GELU": {"approximate": d.chance(0.5)},
    }
    return d.op(name, x, quant=d.rescaled(x, same=0.6), **options.get(name, {}))


@step("fqu", weight=4)
def bounded(d: Draft, x: Tensor) -> Tensor:
    name = d.one_of("LOGISTIC", "TANH", "SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION")
    require(x.rank or name in ("LOGISTIC", "TANH"))
    scale, zero = {"TANH": (128, 128), "L2_NORMALIZATION": (128, 128), "LOG_SOFTMAX": (16, 255)}.get(name, (256, 0))
    quant = x.quant and Quant((1 / scale,), int(np.iinfo(x.dtype).min) + zero)
    quant = Quant((1 / 32768,)) if kind(x) == "s" else quant
    options: dict[str, Any] = {
        "SOFTMAX": {"beta": d.one_of(1, 1, 0.4, 2)},
        "L2_NORMALIZATION": {"fusedActivationFunction": 0},
    }
    return d.op(name, x, quant=quant, **options.get(name, {}))


@step("fqu", ranks=range(1, 5))
def prelu(d: Draft, x: Tensor) -> Tensor:
    slopes = d.partner(tuple(d.one_of(1, size) for size in x.shape[d.randrange(x.rank) :]), x, rescaled=True)
    return d.op("PRELU", x, slopes, quant=d.rescaled(x))


@step("filq", weight=6)
def function(d: Draft, x: Tensor) -> Tensor:
    floats = ["ABS", "NEG", "SQUARE", "SIN", "COS", "EXP", "LOG", "SQRT", "RSQRT", "FLOOR", "CEIL", "ROUND", "SIGN"]
    names = {"f": floats, "i": ["ABS", "NEG", "SIGN", "ZEROS_LIKE"], "l": ["NEG"]}
    return d.op(d.choice(names.get(kind(x), ["ABS", "EXP", "RSQRT"])), x, quant=d.rescaled(x))


@step("filqu", weight=4, ranks=range(5))
def comparison(d: Draft, x: Tensor) -> Tensor:
    operands = pair(d, x)
    require(all(operand.rank <= 4 and (not operand.quant or operand.quant.scales[0] < 1) for operand in operands))
    return d.op(d.choice(COMPARISONS), *operands, to=np.bool_)


@step("b", weight=14, ranks=range(4))
def logic(d: Draft, x: Tensor) -> Tensor:
    name = d.one_of("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT", "EQUAL", "NOT_EQUAL")
    return d.op(name, x) if name == "LOGICAL_NOT" else d.op(name, *pair(d, x))


@step("b", weight=14, ranks=range(5))
def choose_by(d: Draft, x: Tensor) -> Tensor:
    like = d.choice([tensor for tensor in d.graph.tensors() if tensor.is_fed and tensor.dtype in TYPES.values()])
    sides = [d.partner(d.broadcastable(x.shape), like) for _ in range(2)]
    name = "SELECT" if sides[0].shape == sides[1].shape == x.shape else "SELECT_V2"
    return d.op(name, x, *sides, to=like.dtype, quant=like.quant)


@step(weight=2, ranks=range(1, 5))
def choose_from(d: Draft, x: Tensor) -> Tensor:
    name, shape = d.one_of(("SELECT_V2", d.broadcastable(x.shape)), ("SELECT", d.one_of(x.shape, x.shape[:1], ())))
    condition = d.partner(shape, declared((), np.bool_))
    return d.op(name, condition, x, d.partner(x.shape, x), to=x.dtype, quant=x.quant)


@step("filb", weight=5)
def cast(d: Draft, x: Tensor) -> Tensor:
    return d.op("CAST", x, to=TYPES[d.choice("ffiilb")])


@step("fqu", weight=3)
def quantize(d: Draft, x: Tensor) -> Tensor:
    dtype, sizes = d.one_of(np.int8, np.int8, np.int8, np.uint8, np.int16), np.abs(real_values(x))
    return d.op("QUANTIZE", x, to=dtype, quant=d.quant(dtype, 2 * float(sizes[np.isfinite(sizes)].max(initial=0))))


@step("qu", weight=2)
def dequantize(d: Draft, x: Tensor) -> Tensor:
    return d.op("DEQUANTIZE", x, to=np.float32)


@step("qu", weight=6)
def float_island(d: Draft, x: Tensor) -> Tensor:
    x = dequantize(d, x)
    if d.chance(0.3):
        other = d.op("DEQUANTIZE", d.input(x.shape, declared((), np.int8, quant=d.quant(np.int8))), to=np.float32)
        return quantize(d, d.op(d.one_of("ADD", "SUB", "MUL", "MAXIMUM", "SQUARED_DIFFERENCE"), x, other))
    for _ in range(d.randint(1, 2)):
        x = d.one_of(function, function, activation, power, sum_or_product, reduction)(d, x)
    require(np.isfinite(real_values(x)).all())
    return quantize(d, x)


@step(weight=8, ranks=range(1, 7))
def reduction(d: Draft, x: Tensor) -> Tensor:
    names = ["SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", *(["REDUCE_PROD"] if kind(x) == "f" else [])]
    name = d.choice(["REDUCE_ANY", "REDUCE_ALL"] if kind(x) == "b" else names)
    axes = [d.axis(x.rank) for _ in range(d.randint(1, min(x.rank, 3)))]
    gain = math.sqrt(math.prod(x.shape[axis] for axis in axes))
    quant = {"SUM": d.rescaled(x, gain), "MEAN": d.rescaled(x)}.get(name)
    return d.op(name, x, axes[0] if d.chance(0.2) else axes, quant=quant, keepDims=d.chance(0.5))


@step("fiqub", weight=3, ranks=range(1, 7))
def position_of_extreme(d: Draft, x: Tensor) -> Tensor:
    dtype, code = d.one_of((np.int32, TensorType.INT32), (np.int64, TensorType.INT64))
    return d.op(d.one_of("ARG_MAX", "ARG_MIN"), x, d.indices(d.axis(x.rank)), to=dtype, outputType=code)


@step("fiqu", ranks=range(1, 7))
def top_k(d: Draft, x: Tensor) -> Tensor:
    return d.choice(d.graph.run("TOPK_V2", [x, d.randint(1, x.shape[-1])], [x, constant(0)]))


@step("fil", weight=2, ranks=range(1, 7))
def running_sum(d: Draft, x: Tensor) -> Tensor:
    return d.op("CUMSUM", x, d.axis(x.rank), exclusive=d.chance(0.5), reverse=d.chance(0.5))


@step("f", weight=3)
def spelled_out_activation(d: Draft, x: Tensor) -> Tensor:
    slope = d.one_of(0.25, 1 / 6, -0.3, 1.5)
    match d.randrange(5):
        case 0:
            return d.op("MUL", d.op("MUL", x, d.op("RELU6", d.op("ADD", x, 3.0))), d.one_of(1 / 6, slope))
        case 1:
            return d.op("MINIMUM", d.op("MAXIMUM", x, d.one_of(0.0, -1.0)), d.one_of(1.0, 6.0))
        case 2:
            return d.op("ADD", d.op("RELU", x), d.op("MUL", d.op("RELU", d.op("NEG", x)), slope))
        case 3:
            return d.op("SELECT_V2", d.op("GREATER", x, 0.0, to=np.bool_), x, d.op("MUL", x, slope), to=np.float32)
    return d.op("MAXIMUM", x, d.op("MUL", x, slope))
