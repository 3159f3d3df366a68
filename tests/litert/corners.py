"""Families of .tflite ops, each of which draws one op from the corners of its options and operands."""

from dataclasses import replace
from random import Random
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import TensorType

from ..differential import graph
from ..differential.corners import Corners, Draw, Family
from ..differential.graph import CALLS, Quant, Tensor, constant, declared
from .builder import SAME, VALID, Graph
from .trials import TARGETS

FAMILIES: list[Family] = []
F32, I32, I64, I8, U8, I16 = np.float32, np.int32, np.int64, np.int8, np.uint8, np.int16


def family(draw: Family) -> Family:
    FAMILIES.append(draw)
    return draw


def new_graph(_: Random) -> Graph:
    return Graph()


def observers(g: graph.Graph, x: Tensor) -> list[Tensor]:
    longer = replace(x, samples=[each[None] for each in x.samples])
    shape = g.declare("SHAPE", [x], [declared((x.rank,), I32)], outType=TensorType.INT32)
    return g.declare("EXPAND_DIMS", [x, 0], [longer]) + g.declare("NEG", list(shape), [replace(shape[0])])


TFLITE_CORNERS = Corners(FAMILIES, new_graph, observers, TARGETS)


def quant(d: Draw, dtype: Any, gain: float = 1) -> Quant:
    if dtype == I16:
        return Quant((float(F32(gain * d.of(1, 1.5, 2) / 4096)),))
    return Quant((float(F32(gain * d.of(1, 1.3, 2, 3) / 32)),), 128 * (dtype == U8) + d.of(0, 0, -20, 31))


def data(d: Draw, shape: Any, kinds: str = "ffq", like: Tensor | None = None) -> Tensor:
    """`kinds` has letters for float, int32, int64, bool and quantized types. `like` chooses the type instead."""
    letter = d.choice(kinds)
    dtype = like.dtype if like else {"f": F32, "i": I32, "l": I64, "b": np.bool_, "q": d.of(I8, I8, U8, I16)}[letter]
    if not (like.quant if like else letter == "q"):
        return d.data(shape, dtype, -9, 9)
    limits, d.steps = np.iinfo(dtype), 1
    own = like.quant if like and d.chance(0.7) else quant(d, dtype)
    return d.given(d.values(shape, dtype, limits.min, limits.max), quant=own)


def op(d: Draw, name: str, *operands: Any, like: Tensor | None = None, count: int = 1, **options: Any) -> list[Tensor]:
    """The results have the type of `like` or else of the first operand, at times with another quantization."""
    x = like or operands[0]
    own = quant(d, x.dtype) if x.quant and not like and d.chance(0.3) else x.quant
    return d.graph.run(name, list(operands), [declared((), x.dtype, quant=own)] * count, **options)


def ints(d: Draw, values: Any) -> Tensor:
    return constant(values, I64 if d.chance(0.15) else I32)


def fused(d: Draw) -> dict[str, int]:
    return {"fusedActivationFunction": d.of(0, 0, 0, 1, 1, 2, 2, 3, 3, d.of(4, 5))}


@family
def strided_slices(d: Draw) -> list[Tensor]:
    x = d.data(d.shape(1, 4))
    count = d.of(x.rank, x.rank, x.rank, d.randint(1, x.rank + 1))
    begin, end = (
        [d.of(2**31 - 1, -(2**31)) if d.chance(0.1) else d.randint(-6, 6) for _ in range(count)] for _ in "be"
    )
    likely = {"beginMask": 0.4, "endMask": 0.5, "shrinkAxisMask": 0.15, "newAxisMask": 0.08, "ellipsisMask": 0.08}
    masks = {name: sum(d.chance(chance) << at for at in range(count + 1)) for name, chance in likely.items()}
    masks = {"offset": True} | {name: mask * d.chance(0.2) for name, mask in masks.items()} if d.chance(0.15) else masks
    if "offset" in masks:
        # The kernel takes the lengths of axes that have no entry from memory that it never set.
        count, masks["newAxisMask"], masks["ellipsisMask"] = x.rank, 0, 0
        begin, end = d.each(count, -2, -1, 0, 0, 1), d.each(count, 0, 1, 1, 2)
    if masks["shrinkAxisMask"] or "offset" in masks:
        # The kernel reads outside the tensor for an index that is out of range.
        x.samples, begin = [d.values([n + 3 for n in x.shape])] * CALLS, d.each(count, -2, -1, 0, 1)
    strides = d.each(count, 1, 1, 1, -1, -1, 2, -2, 5)
    # It never sets its result for an axis that is shrunk backwards.
    strides = [abs(stride) if masks["shrinkAxisMask"] else stride for stride in strides]
    return op(d, "STRIDED_SLICE", x, begin, end, strides, **masks)


@family
def movement(d: Draw) -> list[Tensor]:
    x, which = data(d, d.shape(1, 4), "ffiq"), d.randrange(11)
    axis = d.axis(x.rank)
    if which == 0:
        begin = [d.randint(0, n) for n in x.shape]
        sizes = [d.of(-1, d.randint(0, n - at)) for n, at in zip(x.shape, begin, strict=True)]
        return op(d, "SLICE", x, begin, sizes)
    if which == 1:
        shape = [d.of(n, n, n, -1) for n in d.sample(x.shape, x.rank)]
        return op(d, "RESHAPE", x, *[ints(d, d.of(shape, [shape]))] * d.chance(0.8), newShape=list(x.shape[::-1]))
    if which == 2:
        return op(d, "SQUEEZE", x, squeezeDims=[at for at in d.axes(x.rank) if x.shape[at] == 1])
    if which == 3:
        return op(d, "TRANSPOSE", x, [at - x.rank * d.chance(0.3) for at in d.sample(range(x.rank), x.rank)])
    if which == 4:
        return op(d, "REVERSE_V2", x, constant(d.axes(x.rank), I32))
    if which == 5:
        other = [d.of(0, 2) if at == axis % x.rank else n for at, n in enumerate(x.shape)]
        return op(d, "CONCATENATION", x, data(d, other, like=x), axis=axis, **fused(d))
    if which == 6:
        return op(d, "PACK", x, data(d, x.shape, like=x), axis=d.axis(x.rank + 1), valuesCount=2)
    if which == 7:
        first = d.randint(0, x.shape[axis])
        return op(d, "SPLIT_V", x, ints(d, d.sample([first, -1, 0], 3)), axis, count=3, numSplits=3)
    if which == 8:
        return op(d, "TILE", x, ints(d, d.each(x.rank, 0, 1, 1, 2, 3)))
    if which == 9:
        return op(d, "BROADCAST_TO", x, ints(d, [2] * d.chance() + [d.of(0, 1, 3) if n == 1 else n for n in x.shape]))
    return op(d, "EXPAND_DIMS", x, ints(d, d.of([d.axis(x.rank + 1)], axis)))


@family
def pads(d: Draw) -> list[Tensor]:
    x, name = data(d, d.shape(1, 4), "ffiq"), d.of("PAD", "PADV2", "MIRROR_PAD", "MIRROR_PAD")
    amounts = ints(d, [d.each(2, 0, 0, 1, 1, 2, 3) for _ in x.shape])
    if name == "MIRROR_PAD":
        return op(d, name, x, amounts, mode=d.randrange(2))
    return op(d, name, x, amounts, *[data(d, d.of([], [1]), like=x) for _ in range(name == "PADV2")])


@family
def blocks(d: Draw) -> list[Tensor]:
    name = d.of("SPACE_TO_DEPTH", "DEPTH_TO_SPACE", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
    sizes, count = d.each(2, 1, 2, 3), d.of(1, 2, 2)
    if "DEPTH" in name:
        return op(d, name, data(d, [2, 6, 6, sizes[0] ** 2 * d.of(1, 2)]), blockSize=sizes[0])
    margins = [d.each(2, 0, 1, 2) for _ in range(count)]
    lengths = [3 * size - sum(pair) % size for size, pair in zip(sizes, margins, strict=False)]
    batch = d.of(1, 2) * (int(np.prod(sizes[:count])) if name.startswith("BATCH") else 1)
    return op(d, name, data(d, [batch, *lengths, 2]), sizes[:count], margins)


def window(d: Draw, axes: str = "HW", dilates: bool = True) -> dict[str, Any]:
    options = {"padding": d.of(SAME, VALID)} | {f"stride{axis}": d.of(1, 1, 2, 3, 5) for axis in axes} | fused(d)
    return options | {f"dilation{axis}Factor": d.of(1, 1, 2, 3) for axis in axes if dilates}


def weights(d: Draw, x: Tensor, shape: list[int], channels: int) -> list[Tensor]:
    """With their bias."""
    if not x.quant:
        return [d.graph.weights(*shape), d.graph.weights(channels)]
    dtype, zero = (U8, 120) if x.dtype == U8 else (I8, 0)
    bias = d.values([channels], I64 if x.dtype == I16 else I32, -900, 900)
    stored = constant(d.values(shape, dtype, zero - 99, zero + 99), quant=Quant((1 / 512,), zero))
    return [stored, constant(bias, quant=Quant((x.quant.scales[0] / 512,)))]


@family
def convolutions(d: Draw) -> list[Tensor]:
    which, sizes, depth = d.randrange(5), d.each(2, 1, 2, 3, 4), d.of(1, 2, 4)
    if which == 0:
        x = d.data([1, *d.each(3, 1, 3, 6), depth])
        return op(d, "CONV_3D", x, *weights(d, x, [d.of(1, 2), *sizes, depth, 2], 2), **window(d, "DHW"))
    x = data(d, [d.of(1, 2), d.randint(1, 9), d.randint(1, 9), depth])
    if which < 3:
        return op(d, "CONV_2D", x, *weights(d, x, [4, *sizes, d.of(depth, depth, 1)], 4), **window(d))
    channels = depth * d.of(1, 2, 3)
    multiplier = d.of(channels // depth, channels // depth, 0, 1)
    operands = weights(d, x, [1, *sizes, channels], channels)
    return op(d, "DEPTHWISE_CONV_2D", x, *operands, depthMultiplier=multiplier, **window(d))


@family
def transposed_convolutions(d: Draw) -> list[Tensor]:
    axes = d.of("HW", "HW", "HW", "DHW")
    sizes, options = d.each(len(axes), 1, 2, 3, 4), window(d, axes, dilates=len(axes) == 3 and d.chance())
    x = data(d, [d.of(1, 2), *d.each(len(axes), 1, 2, 3), 2], "ffq" if len(axes) == 2 else "f")
    lengths = [
        (n - 1) * options[f"stride{axis}"] + (1 if options["padding"] == SAME else size) + d.of(*[0] * 7, 1, 2, -1)
        for n, axis, size in zip(x.shape[1:], axes, sizes, strict=False)
    ]
    name, shape = ("TRANSPOSE_CONV", [3, *sizes, 2]) if len(axes) == 2 else ("CONV_3D_TRANSPOSE", [*sizes, 3, 2])
    kernel, bias = weights(d, x, shape, 3)
    return op(d, name, [x.shape[0], *lengths, 3], kernel, x, *[bias] * d.chance(), like=x, **options)


@family
def pools(d: Draw) -> list[Tensor]:
    x, (height, width) = data(d, [1, d.randint(1, 9), d.randint(1, 9), 2]), d.each(2, 1, 2, 3, 4, 7)
    name = d.of("MAX_POOL_2D", "AVERAGE_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")
    return op(d, name, x, filterHeight=height, filterWidth=width, **window(d, dilates=False))


@family
def resizes(d: Draw) -> list[Tensor]:
    x = data(d, [1, d.randint(1, 14), d.randint(1, 7), d.of(1, 8)])
    size = [d.of(n, 1, 2 * n, 8 * n, d.randint(1, 23)) for n in x.shape[1:3]]
    name = d.of("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
    return op(d, name, x, size, alignCorners=d.chance(0.4), halfPixelCenters=d.chance(0.4))


@family
def products(d: Draw) -> list[Tensor]:
    m, k, n = d.each(3, 1, 2, 3, 4)
    if d.chance():
        x = data(d, d.of([k], [m, k], [2, m, k], [k, m], [m, 2 * k]))
        kernel, bias = weights(d, x, [n, k], n)
        return op(d, "FULLY_CONNECTED", x, kernel, d.of(bias, None), keepNumDims=d.chance(), **fused(d))
    flips = {"adjX": d.chance(), "adjY": d.chance()}
    a = data(d, d.of([], [2], [2, 1], [3, 1, 2]) + [m, k][:: 1 - 2 * flips["adjX"]])
    b = data(d, d.of([], [2], [1], [3, 1, 1]) + [k, n][:: 1 - 2 * flips["adjY"]], like=a)
    return op(d, "BATCH_MATMUL", a, b, like=declared((), a.dtype, quant=a.quant and quant(d, a.dtype, 8)), **flips)


@family
def arithmetic(d: Draw) -> list[Tensor]:
    plain = "FLOOR_DIV FLOOR_MOD POW MAXIMUM MINIMUM SQUARED_DIFFERENCE PRELU ATAN2 RIGHT_SHIFT"
    name = d.choice(["ADD", "SUB", "MUL", "DIV"] * 3 + plain.split() + ["LESS", "GREATER_EQUAL", "EQUAL"])
    a = data(d, d.shape(0, 5), "ffiilq")
    broadcast = [d.of(n, n, 1) for n in a.shape][d.of(0, 0, 1) :]
    # ATAN2 reads past the end of a smaller operand, so the runtime has no result to compare with.
    b = data(d, list(a.shape) if name == "ATAN2" else broadcast, like=a)
    if "DIV" in name or "MOD" in name:
        zero = b.quant.zero if b.quant else 0
        b.samples = [np.where(x == zero, b.dtype.type(zero + 3), x) for x in b.samples]
    if name in ("LESS", "GREATER_EQUAL", "EQUAL"):
        d.steps = 0
        return op(d, name, a, b, like=declared((), np.bool_))
    return op(d, name, a, b, **({} if name in plain.split() else fused(d)))


@family
def activations(d: Draw) -> list[Tensor]:
    plain = "ABS NEG SIGN ROUND SQUARE RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 ELU HARD_SWISH LOG_SOFTMAX"
    options: dict[str, dict[str, Any]] = {name: {} for name in plain.split()} | {
        "LEAKY_RELU": {"alpha": d.of(-1.5, 0.0, 0.2, 1.0, 2.5)},
        "GELU": {"approximate": d.chance()},
        "SOFTMAX": {"beta": d.of(1.0, 0.3, 0.0, -1.0, 4.0)},
        "L2_NORMALIZATION": fused(d),
        "LOCAL_RESPONSE_NORMALIZATION": {
            "radius": d.randint(0, 6),
            "bias": 2.0,
            "alpha": 0.1,
            "beta": d.of(0.5, 1.0, 0.7),
        },
        "FAKE_QUANT": {
            "min": d.of(-3.0, 0.0, -0.1),
            "max": d.of(0.0, 2.0),
            "numBits": d.of(2, 8),
            "narrowRange": d.chance(0.2),
        },
    }
    name = d.choice([*options, *list(options)[-6:] * 2])
    # That kernel writes floats whatever the type, and so past the end of a narrower result.
    kinds = "f" if name == "FAKE_QUANT" else "fffiq"
    return op(d, name, data(d, [1, 2, 3, d.of(1, 5, 9)], kinds), **options[name])


@family
def reductions(d: Draw) -> list[Tensor]:
    name = d.of("SUM", "MEAN", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL")
    x = data(d, d.shape(0, 4, empty=0.06), "b" if name[-3:] in ("ANY", "ALL") else "ffilq")
    axes = d.axes(x.rank)
    return op(d, name, x, constant(axes + axes[:1] * d.chance(0.2), I32), keepDims=d.chance())


@family
def rankings(d: Draw) -> list[Tensor]:
    x, which = data(d, d.shape(1, 3), "ffilq"), d.randrange(4)
    axis, d.steps = d.axis(x.rank), 0
    if which == 0:
        kind, dtype = d.of((TensorType.INT32, I32), (TensorType.INT64, I64))
        return op(d, d.of("ARG_MAX", "ARG_MIN"), x, ints(d, axis), like=declared((), dtype), outputType=kind)
    if which == 1:
        return d.graph.run("TOPK_V2", [x, d.randint(0, x.shape[-1])], [x, declared((), I32)])
    if which == 2:
        return op(d, "CUMSUM", x, axis, exclusive=d.chance(), reverse=d.chance())
    boundaries = sorted(d.each(d.randint(1, 4), -2.0, 0.0, 0.5, 3.0))
    return op(d, "BUCKETIZE", x, like=declared((), I32), boundaries=boundaries)


@family
def casts(d: Draw) -> list[Tensor]:
    if d.chance(0.4):
        x, target = data(d, [17], "fqq"), d.of(I8, U8, I16)
        return op(d, "QUANTIZE", x, like=declared((), target, quant=quant(d, target, d.of(1, 16))))
    types = [F32, F32, np.float64, np.float16, np.bool_, I8, U8, I16, np.uint16, I32, np.uint32, I64]
    source, target = d.choice(types), d.choice(types)
    limits = np.iinfo(source) if np.dtype(source).kind in "iu" else np.iinfo(I32)
    span = d.of(3, 300, 40000) if source != np.float16 else 300
    return op(d, "CAST", d.data([17], source, max(-span, limits.min), min(span, limits.max)), like=declared((), target))


@family
def indexing(d: Draw) -> list[Tensor]:
    x, which = data(d, d.shape(1, 4, empty=0), "ffiq"), d.randrange(9)
    axis, least = d.randrange(x.rank), min(x.shape)
    if which == 0:
        batch, rest = d.randint(0, axis), d.shape(0, 2)
        places = d.data([*x.shape[:batch], *rest], d.of(I32, I64), d.of(0, 0, -1), x.shape[axis] - 1)
        return op(
            d, "GATHER", x, places, axis=axis - x.rank * d.chance(), batchDims=batch - places.rank * d.chance(0.2)
        )
    if which == 1:
        return op(d, "GATHER_ND", x, d.data([*d.shape(0, 2), axis + 1], I32, d.of(0, 0, -1), least - d.of(1, 1, 0)))
    if which == 2:
        places = d.data([3, axis + 1], I32, 0, least - d.of(1, 1, 0))
        updates = data(d, [3, *x.shape[axis + 1 :]], "fiqb")
        return op(d, "SCATTER_ND", places, updates, list(x.shape), like=updates)
    if which == 3:
        update = data(d, [d.of(n, d.randint(1, n)) for n in x.shape], like=x)
        return op(d, "DYNAMIC_UPDATE_SLICE", x, update, d.data([x.rank], d.of(I32, I64), -3, 6))
    if which == 4:
        on, off = d.data([]), d.data([])
        places = d.data(x.shape, d.of(I32, I64), -3, 5)
        return op(d, "ONE_HOT", places, d.randint(0, 4), on, off, like=on, axis=d.of(-1, axis, d.axis(x.rank + 1)))
    if which == 5:
        y, (time, batch) = d.data([3, 3, 3]), d.sample(range(3), 2)
        return op(d, "REVERSE_SEQUENCE", y, d.data([3], d.of(I32, I64), 0, 3), seqDim=time, batchDim=batch)
    if which == 6:
        condition = d.data(d.of(x.shape, x.shape[:1], x.shape[-1:], []), np.bool_)
        return op(d, d.of("SELECT", "SELECT_V2"), condition, x, data(d, x.shape, like=x), like=x)
    if which == 7:
        dtype = d.of(F32, I32, I64)
        bounds = [constant(dtype(d.randint(-20, 20) / d.of(1, 10))) for _ in range(2)]
        return op(d, "RANGE", *bounds, dtype(d.of(1, -1, 2, -3, 0.1, -0.7, 1.1)))
    rows, values = d.data([4], I32, 0, 3), d.data([4, 2])
    rows.samples = [np.sort(each) for each in rows.samples]
    if d.chance():
        return op(d, "SEGMENT_SUM", values, rows)
    name = f"UNSORTED_SEGMENT_{d.of('SUM', 'PROD', 'MAX', 'MIN')}"
    return op(d, name, values, d.data([4], I32, -1, 3), d.randint(4, 5))
