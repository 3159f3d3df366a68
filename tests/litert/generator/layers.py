"""Convolutions, products, pools and resizes."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ...differential.draft import Draft, Shape, kind, require, step
from ...differential.graph import Quant, Tensor, constant
from ..builder import SAME, VALID


def stored_weights(d: Draft, shape: Shape, axis: int) -> Tensor:
    """The weights of a float op, in one of the forms that save space."""
    scales = tuple(float(np.float32(d.uniform(0.002, 0.008))) for _ in range(shape[axis]))
    narrow = constant(d.graph.random(shape, np.int8, -127, 127), quant=Quant(scales, 0, axis))
    if d.chance(0.3):
        return narrow
    if d.chance(0.15):
        return d.op("DENSIFY", replace(d.graph.weights(*shape), is_sparse=True))
    return d.op("DEQUANTIZE", d.one_of(narrow, constant(d.graph.random(shape, np.float16))), to=np.float32)


def parameters(d: Draft, x: Tensor, shape: Shape, axis: int = 0) -> tuple[Tensor, Tensor, Quant | None]:
    """Weights whose output channels lie along `axis`, a bias, and the quantization of the result."""
    channels = shape[axis]
    if not x.quant:
        weights = d.partner(shape, x) if d.chance(0.3) else d.graph.weights(*shape)
        if d.chance(0.25):
            weights = stored_weights(d, shape, axis)
        return weights, d.partner((channels,), x) if d.chance(0.3) else d.graph.weights(channels), None
    count = channels if kind(x) != "u" and d.chance(0.5) else 1
    scales = tuple(float(np.float32(d.uniform(0.002, 0.008))) for _ in range(count))
    zero, dtype = (d.randint(110, 128), np.uint8) if kind(x) == "u" else (0, np.int8)
    weights = constant(d.graph.random(shape, dtype, zero - 110, zero + 127), quant=Quant(scales, zero, axis))
    products = Quant(tuple(scale * x.quant.scales[0] for scale in scales))
    bias = constant(d.graph.random((channels,), np.int64 if kind(x) == "s" else np.int32, -3000, 3000), quant=products)
    return weights, bias, d.rescaled(x, 0.4 * math.sqrt(math.prod(shape) / channels))


def window(d: Draft) -> dict[str, Any]:
    strides = d.one_of((1, 1), (1, 1), (2, 2), (d.randint(1, 6), d.randint(1, 4)))
    return {"padding": d.one_of(SAME, VALID), "strideH": strides[0], "strideW": strides[1]}


def taps(d: Draft) -> tuple[int, int]:
    return d.one_of((1, 1), (3, 3), (2, 2), (d.randint(1, 5), d.randint(1, 5)), (d.randint(1, 11), d.one_of(1, 2, 9)))


def padded(d: Draft, x: Tensor) -> Tensor:
    sides = d.one_of([1, 1], [0, 1], [1, 0], [2, 2])
    return d.op("PAD", x, [[0, 0], sides, d.one_of(sides, sides, [0, 0]), [0, 0]]) if d.chance(0.3) else x


def per_channel(d: Draft, x: Tensor) -> Tensor:
    if x.quant or d.chance(0.6):
        return x
    operand = d.constant(d.one_of((), x.shape[-1:], x.shape[-2:-1] + (1,)), x)
    return d.op(d.one_of("MUL", "ADD", "SUB"), x, operand, fusedActivationFunction=d.activation())


@step("fqu", weight=16, ranks=[4])
def convolution(d: Draft, x: Tensor) -> Tensor:
    x, depth = padded(d, per_channel(d, x)), x.shape[3]
    options = window(d) | {"fusedActivationFunction": d.activation()}
    options |= {"dilationHFactor": d.one_of(1, 1, 1, 2, 3), "dilationWFactor": d.one_of(1, 1, 1, 2)}
    if d.chance(0.4):
        multiplier = d.one_of(1, 1, 2, 3)
        weights, bias, quant = parameters(d, x, (1, *taps(d), depth * multiplier), axis=3)
        result = d.op("DEPTHWISE_CONV_2D", x, weights, bias, quant=quant, depthMultiplier=multiplier, **options)
    else:
        groups = d.one_of(1, 1, 1, 2, depth)
        require(depth % groups == 0)
        weights, bias, quant = parameters(d, x, (groups * d.randint(1, 4), *taps(d), depth // groups))
        result = d.op("CONV_2D", x, weights, bias, quant=quant, **options)
    return per_channel(d, result)


@step("fq", weight=5, ranks=[4])
def transposed_convolution(d: Draft, x: Tensor) -> Tensor:
    options, kernel, channels = window(d), taps(d), d.randint(1, 4)
    sizes = [
        (size - 1) * stride + (d.one_of(stride, stride, 1) if options["padding"] == SAME else width)
        for size, stride, width in zip(x.shape[1:3], (options["strideH"], options["strideW"]), kernel, strict=True)
    ]
    weights, bias, quant = parameters(d, x, (channels, *kernel, x.shape[3]))
    operands = [[x.shape[0], *sizes, channels], weights, x, bias][: d.randint(3, 4)]
    options["fusedActivationFunction"] = d.activation()
    return per_channel(d, d.op("TRANSPOSE_CONV", *operands, to=x.dtype, quant=quant, **options))


@step("f", weight=5, ranks=[5])
def volume_convolution(d: Draft, x: Tensor) -> Tensor:
    weights, bias, _ = parameters(d, x, (d.randint(1, 3), *taps(d), x.shape[4], d.randint(1, 3)), axis=4)
    options = window(d) | {"strideD": d.randint(1, 2), "fusedActivationFunction": d.activation()}
    if d.chance(0.7):
        return d.op("CONV_3D", x, weights, bias, **options)
    strides = [options[f"stride{axis}"] for axis in "DHW"]
    sizes = [
        (size - 1) * stride + (stride if options["padding"] == SAME else width)
        for size, stride, width in zip(x.shape[1:4], strides, weights.shape, strict=False)
    ]
    filters = d.graph.weights(*weights.shape[:3], *weights.shape[:2:-1])
    return d.op("CONV_3D_TRANSPOSE", [x.shape[0], *sizes, bias.shape[0]], filters, x, bias, to=x.dtype, **options)


@step("fqu", weight=8, ranks=[4])
def pool(d: Draft, x: Tensor) -> Tensor:
    name = d.one_of("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D" if d.chance(0.3) else "AVERAGE_POOL_2D")
    height, width = d.one_of(taps(d), taps(d), x.shape[1:3])
    options = window(d) | {"fusedActivationFunction": d.activation()}
    return d.op(name, padded(d, x), filterHeight=height, filterWidth=width, **options)


@step("fqu", weight=5, ranks=[4])
def resize(d: Draft, x: Tensor) -> Tensor:
    size = [d.one_of(2 * n, 2 * n, n, 2 * n - 1, d.randint(1, 9)) for n in x.shape[1:3]]
    corners, centers = d.one_of((False, False), (True, False), (False, True))
    name = d.one_of("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
    return d.op(name, x, size, alignCorners=corners, halfPixelCenters=centers)


@step("fqu", weight=6, ranks=range(1, 7))
def fully_connected(d: Draft, x: Tensor) -> Tensor:
    keeps = d.chance(0.5)
    depth = math.prod(x.shape[-1 if keeps else d.one_of(-1, -1, -2, 0) :])
    weights, bias, quant = parameters(d, x, (d.randint(1, 6), depth))
    options = {"keepNumDims": keeps, "fusedActivationFunction": d.activation(), "quant": quant}
    return per_channel(d, d.op("FULLY_CONNECTED", per_channel(d, x), weights, d.one_of(bias, bias, None), **options))


@step("fq", weight=6, ranks=range(2, 6))
def batch_product(d: Draft, x: Tensor) -> Tensor:
    is_left, flips_own, flips_other = d.chance(0.75), d.chance(0.3), d.chance(0.3)
    depth = x.shape[-1 if is_left != flips_own else -2]
    matrix = (depth, d.randint(1, 5))[:: 1 if is_left != flips_other else -1]
    other = d.partner(d.broadcastable(x.shape[:-2]) + matrix, x, rescaled=True)
    left, right, adj_x, adj_y = (x, other, flips_own, flips_other) if is_left else (other, x, flips_other, flips_own)
    return d.op("BATCH_MATMUL", left, right, quant=d.rescaled(x, 2 * math.sqrt(depth)), adjX=adj_x, adjY=adj_y)
