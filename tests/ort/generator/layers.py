"""Convolutions, pools, products, normalizations and recurrent layers."""

from typing import Any

import numpy as np

from ...differential.draft import Draft, Shape, require, step
from ...differential.graph import Tensor, constant, declared
from ..builder import cast, longs
from . import arithmetic, movement
from .forms import opset, pad

IMAGES = range(3, 6)


def weights(d: Draft, *shape: int) -> Tensor:
    if d.chance(0.15) and opset(d) >= 10:
        stored = constant(d.graph.random(shape, np.int8, -127, 127))
        return d.op("DequantizeLinear", stored, 0.004, constant(0, np.int8), to=np.float32)
    return d.graph.weights(*shape) if d.chance(0.95) else d.graph.input(shape)


def window(d: Draft, count: int, dilates: bool = True) -> tuple[Shape, dict[str, Any]]:
    sizes = tuple(d.one_of(1, 2, 3, 3, 4) for _ in range(count))
    options: dict[str, Any] = {"strides": [d.one_of(1, 1, 2, 3) for _ in sizes]}
    if d.chance(0.2):
        options["auto_pad"] = d.one_of("SAME_UPPER", "SAME_LOWER", "VALID")
    else:
        options["pads"] = [d.randrange(size) for size in sizes * 2]
        options |= {"dilations": [d.one_of(1, 2) for _ in sizes]} if dilates and d.chance(0.25) else {}
    return sizes, options


def padded(d: Draft, x: Tensor) -> Tensor:
    amounts = [0 if axis < 2 else d.one_of(0, 1, 1, 2, -1) for _ in range(2) for axis in range(x.rank)]
    return pad(d, x, amounts, d.one_of("constant", "constant", "reflect"), d.one_of(0, 0, 1)) if d.chance(0.25) else x


@step("f", weight=10, ranks=IMAGES)
def convolution(d: Draft, x: Tensor) -> Tensor:
    channels, (sizes, options) = x.shape[1], window(d, x.rank - 2)
    groups = d.choice([1, 1, *(count for count in range(2, channels + 1) if channels % count == 0)])
    outputs = groups * d.randint(1, 3)
    bias = [d.graph.weights(outputs)] * d.chance(0.7)
    if d.chance(0.7):
        filters = weights(d, outputs, channels // groups, *sizes)
        return d.op("Conv", padded(d, x), filters, *bias, group=groups, **options)
    if "pads" in options:
        options["output_padding"] = [d.randrange(stride) for stride in options["strides"]]
    return d.op("ConvTranspose", x, weights(d, channels, outputs // groups, *sizes), *bias, group=groups, **options)


@step("f", weight=4, ranks=IMAGES)
def pool(d: Draft, x: Tensor) -> Tensor:
    if d.chance(0.2):
        return d.op(d.one_of("GlobalAveragePool", "GlobalMaxPool"), x)
    name = d.one_of("MaxPool", "AveragePool")
    sizes, options = window(d, x.rank - 2, name == "MaxPool")
    require(all(size <= min(each.shape[axis] for each in x.samples) for axis, size in enumerate(sizes, 2)))
    options |= {"count_include_pad": d.randint(0, 1)} if name == "AveragePool" else {}
    options |= {"ceil_mode": 1} if "pads" in options and d.chance(0.3) else {}
    y = d.op(name, x := padded(d, x), kernel_shape=sizes, **options)
    # Before opset 22, ONNX's shape inference counts a window that starts in the padding, and the runtime does not.
    for a, b in zip(x.samples, y.samples, strict=True) if "ceil_mode" in options and opset(d) < 22 else []:
        spans = (np.array(sizes) - 1) * options.get("dilations", 1) + 1
        room = np.array(a.shape[2:]) + np.reshape(options["pads"], (2, -1)).sum(0) - spans
        require(b.shape[2:] == tuple(-(-room // options["strides"]) + 1))
    return y


@step("f", weight=5, ranks=range(2, 6))
def by_channel(d: Draft, x: Tensor) -> Tensor:
    scale, shift, mean = (d.graph.weights(x.shape[1]) for _ in range(3))
    if d.chance(0.4):
        return d.op(d.one_of("Mul", "Add", "Sub"), x, d.constant((x.shape[1], *[1] * (x.rank - 2)), x))
    if d.chance(0.3):
        return d.op("InstanceNormalization", x, scale, shift, epsilon=0.01)
    return d.op("BatchNormalization", x, scale, shift, mean, constant(d.graph.random(scale.shape, np.float32, 0.2, 2)))


@step("f", weight=2, ranks=range(1, 6))
def layer_norm(d: Draft, x: Tensor) -> Tensor:
    require(opset(d) >= 17)
    axis = d.one_of(-1, d.axis(x.rank))
    parameters = [d.graph.weights(*x.shape[axis:]) for _ in range(d.randint(1, 2))]
    return d.op("LayerNormalization", x, *parameters, axis=axis, epsilon=0.01)


@step("f", weight=6, ranks=range(1, 6))
def product(d: Draft, x: Tensor) -> Tensor:
    batch, columns = d.broadcastable(x.shape[:-2]) if d.chance(0.4) else (), d.randint(1, 5)
    shape = (*batch, x.shape[-1], columns) if d.chance(0.9) else x.shape[-1:]
    y = d.op("MatMul", x, weights(d, *shape) if d.chance(0.6) else d.partner(shape, x))
    return d.op("Add", y, d.constant(d.one_of(y.shape[-1:], d.broadcastable(y.shape)), x)) if d.chance(0.5) else y


@step("f", weight=4, ranks=[2])
def general_product(d: Draft, x: Tensor) -> Tensor:
    flips, columns = [d.one_of(0, 0, 1), d.randint(0, 1)], d.randint(1, 5)
    right = weights(d, *(x.shape[1 - flips[0]], columns)[:: -1 if flips[1] else 1])
    bias = [d.constant(d.one_of((columns,), (1, columns), (), (x.shape[flips[0]], 1)), x)] * d.chance(0.8)
    factors = {"alpha": d.one_of(1.0, 1.0, 0.5), "beta": d.one_of(1.0, 1.0, 2.0, 0.0)}
    return d.op("Gemm", x, right, *bias, transA=flips[0], transB=flips[1], **factors)


@step("f", ranks=[3])
def einsum(d: Draft, x: Tensor) -> Tensor:
    right = d.one_of("kl", "ilk", "ijk", "k")
    lengths = dict(zip("ijkl", [*x.shape, 3], strict=True))
    kept = [label for label in dict.fromkeys("ij" + right) if label != "k" and d.chance(0.9)]
    other = d.partner(tuple(lengths[label] for label in right), x)
    return d.op("Einsum", x, other, equation=f"ijk,{right}->{''.join(d.sample(kept, len(kept)))}")


@step("f", ranks=[2, 3])
def integer_product(d: Draft, x: Tensor) -> Tensor:
    byte, dtype = declared((), np.uint8), d.one_of(np.int8, np.uint8)
    steps, scale, zero = d.graph.run("DynamicQuantizeLinear", [x], [byte, x, byte])
    stored, offset = (constant(d.graph.random(shape, dtype, 0, 60)) for shape in [(x.shape[-1], 3), ()])
    sums = d.op("MatMulInteger", steps, stored, zero, offset, to=np.int32)
    return d.op("Mul", cast(d.graph, sums, np.float32), d.op("Mul", scale, 0.01))


@step("f", weight=3, ranks=[3, 4])
def resize(d: Draft, x: Tensor) -> Tensor:
    require(opset(d) >= 11)
    options = {
        "mode": d.one_of("nearest", "nearest", "linear"),
        "coordinate_transformation_mode": d.one_of("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"),
        "nearest_mode": d.one_of("floor", "round_prefer_floor", "round_prefer_ceil", "ceil"),
    }
    nothing = constant(np.zeros(0, np.float32)) if opset(d) < 13 or d.chance(0.3) else None
    if d.chance(0.5):
        return d.op(
            "Resize", x, nothing, [1.0, 1.0, *(d.one_of(1.0, 2.0, 2.0, 4.0, 0.5) for _ in x.shape[2:])], **options
        )
    return d.op(
        "Resize", x, nothing, nothing, longs([*x.shape[:2], *(d.randint(1, 12) for _ in x.shape[2:])]), **options
    )


@step("f", weight=8)
def quantized_unit(d: Draft, x: Tensor) -> Tensor:
    """An op between pairs of a quantize and a dequantize, as NPUs take it."""
    others = [arithmetic.sum_or_product, arithmetic.function, arithmetic.reduction, arithmetic.bounded]
    moves = [movement.transpose, movement.reshape, movement.slices, movement.join, movement.padding]
    inner = d.choice([convolution, convolution, pool, product, resize, *others, *moves])
    is_dequantized = any(op.name == "DequantizeLinear" and x in op.results for op in d.graph.ops)
    return arithmetic.round_trip(d, inner(d, x if is_dequantized else arithmetic.round_trip(d, x)))


@step("f", weight=2, ranks=[3])
def recurrent(d: Draft, x: Tensor) -> Tensor:
    (name, gates), hidden = d.one_of(("LSTM", 4), ("GRU", 3), ("RNN", 1)), d.randint(1, 3)
    direction, count = d.one_of(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    shapes = [(gates * hidden, x.shape[2]), (gates * hidden, hidden), (2 * gates * hidden,)][: d.randint(2, 3)]
    options = {"linear_before_reset": d.randint(0, 1)} if name == "GRU" else {}
    operands = [x, *(d.graph.weights(count, *shape) for shape in shapes)]
    return d.choice(d.graph.run(name, operands, [x, x], hidden_size=hidden, direction=direction, **options))
