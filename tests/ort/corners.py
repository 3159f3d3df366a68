"""Families of ONNX ops, each of which draws one op from the corners of its attributes and operands."""

from dataclasses import replace
from random import Random
from typing import Any

import numpy as np
from onnx import helper

from ..differential import graph
from ..differential.corners import Corners, Draw, Family
from ..differential.graph import Tensor, constant, declared
from .builder import UNTYPED, Graph, longs
from .trials import TARGETS

FAMILIES: list[Family] = []
F32, F64, I32, I64, I8, U8 = np.float32, np.float64, np.int32, np.int64, np.int8, np.uint8
FAR = [2**31 - 1, 2**63 - 1, -(2**31), -(2**63), 2**31, 10**9]
PADDINGS = ["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def family(draw: Family) -> Family:
    FAMILIES.append(draw)
    return draw


def new_graph(choices: Random) -> Graph:
    return Graph(opset=choices.choice([9, 10, 11, 12, 13, 13, 16, 18, 19, 21, 22, 23]))


def observers(g: graph.Graph, x: Tensor) -> list[Tensor]:
    shape = g.declare("Shape", [x], [declared((x.rank,), I64)])
    return g.declare("Identity", [x], [replace(x)]) + g.declare("Neg", list(shape), [replace(shape[0])])


ONNX_CORNERS = Corners(FAMILIES, new_graph, observers, TARGETS)


def opset(d: Draw, least: int = 0) -> int:
    """The graph's opset, which is first raised to `least`."""
    assert isinstance(d.graph, Graph)
    d.graph.opset = max(d.graph.opset, least)
    return d.graph.opset


def op(d: Draw, name: str, *operands: Any, results: int = 1, **attributes: Any) -> list[Tensor]:
    listed = list(operands)
    while listed and listed[-1] is None:
        listed.pop()
    stated = {key: value for key, value in attributes.items() if not (isinstance(value, list) and not value)}
    return d.graph.run(name, listed, [declared((), UNTYPED)] * results, **stated)


def microsoft(d: Draw, name: str, *operands: Any, **attributes: Any) -> list[Tensor]:
    opset(d, 13)
    return op(d, f"com.microsoft.{name}", *operands, **attributes)


def maybe(d: Draw, operand: Any, probability: float = 0.5) -> Tensor | None:
    return constant(operand) if d.chance(probability) else None


def number(d: Draw) -> Any:
    return d.of(F32, F32, F32, I32, I64, F64)


@family
def slices(d: Draw) -> list[Tensor]:
    x = d.data(d.shape())
    axes = d.axes(x.rank, 1)
    starts, ends = ([d.choice(FAR) if d.chance(0.3) else d.randint(-7, 7) for _ in axes] for _ in range(2))
    if opset(d) < 10:
        return op(d, "Slice", x, starts=starts, ends=ends, axes=axes)
    steps = d.each(len(axes), 1, 1, -1, -1, 2, -2, 3, -7, 2**31, -(2**31))
    return op(d, "Slice", x, longs(starts), longs(ends), longs(axes), longs(steps))


@family
def pads(d: Draw) -> list[Tensor]:
    x = d.data(d.shape(), d.of(F32, F32, I32))
    mode = d.of("constant", "reflect", "edge", "wrap" if opset(d) >= 19 else "edge")
    axes = d.axes(x.rank, 1) if opset(d) >= 18 and d.chance() else None
    amounts = d.each(2 * len(axes or x.shape), *[0] * 7, 1, 1, 1, 2, 4, 7, -1, -1, -2)
    if opset(d) < 11:
        return op(d, "Pad", x, pads=amounts, mode=mode, value=1.5)
    return op(d, "Pad", x, longs(amounts), maybe(d, x.dtype.type(3)), axes and longs(axes), mode=mode)


@family
def shapes(d: Draw) -> list[Tensor]:
    x, which = d.data(d.shape(0, empty=0.1)), d.randrange(9)
    axes = d.axes(x.rank)
    if which == 0:
        opset(d, 15)
        return op(d, "Shape", x, **d.some(start=range(-6, 6), end=range(-6, 6)))
    if which == 1:
        shape = [d.of(n, n, 0, -1) for n in d.sample(x.shape, x.rank)]
        return op(d, "Reshape", x, longs(shape), **(d.some(allowzero=[0, 1]) if opset(d) >= 14 else {}))
    if which == 2:
        return op(d, "Flatten", x, axis=d.randint(-x.rank, x.rank))
    if which in (3, 4):
        name = d.of("Squeeze", "Unsqueeze")
        axes = [axis for axis in axes if name == "Unsqueeze" or x.shape[axis] == 1]
        axes += axes[:1] * d.chance(0.1)
        return op(d, name, x, maybe(d, np.array(axes, I64), 0.8)) if opset(d) >= 13 else op(d, name, x, axes=axes)
    if which == 5:
        return op(d, "Expand", x, longs([d.of(1, n, n, 0, 3) for n in [2, *x.shape][d.randint(0, x.rank + 1) :]]))
    if which == 6:
        return op(d, "Tile", x, longs(d.each(x.rank, 0, 1, 1, 2, 3)))
    if which == 7:
        axis = d.axis(x.rank)
        other = [d.of(0, 2) if at == axis % x.rank or d.chance(0.1) else n for at, n in enumerate(x.shape)]
        return op(d, "Concat", *d.sample([x, d.data(other)], 2), axis=axis)
    opset(d, 18)
    return op(d, "CenterCropPad", x, longs(d.each(len(axes or x.shape), 1, 2, 3, 6, 7)), axes=axes)


@family
def splits(d: Draw) -> list[Tensor]:
    x, count = d.data([d.randint(0, 9), d.randint(1, 9)]), d.randint(1, 5)
    axis = d.axis(2)
    if d.chance():
        return op(d, "Split", x, results=count, axis=axis, **({"num_outputs": count} if opset(d) >= 18 else {}))
    cuts = sorted(d.randint(0, x.shape[axis]) for _ in range(count - 1))
    sizes = np.diff([0, *cuts, x.shape[axis]]).tolist()
    if opset(d) < 13:
        return op(d, "Split", x, results=count, axis=axis, split=sizes)
    return op(d, "Split", x, longs(sizes), results=count, axis=axis)


@family
def blocks(d: Draw) -> list[Tensor]:
    size = d.randint(1, 3)
    if d.chance():
        return op(d, "SpaceToDepth", d.data([2, d.randint(1, 2), size * 2, size]), blocksize=size)
    modes = d.some(mode=["DCR", "CRD"]) if opset(d) >= 11 else {}
    return op(d, "DepthToSpace", d.data([2, size * size * d.randint(1, 2), 2, 3]), blocksize=size, **modes)


def window(d: Draw, count: int, dilates: bool = True) -> tuple[list[int], dict[str, Any]]:
    sizes = d.each(count, 1, 1, 2, 3, 3, 4)
    attributes: dict[str, Any] = {"auto_pad": d.choice(PADDINGS), "strides": d.each(count, 1, 1, 2, 2, 3, 4, 6)}
    if dilates and d.chance(0.4):
        attributes["dilations"] = d.each(count, 1, 2, 3)
    if attributes["auto_pad"] == "NOTSET" or d.chance(0.05):
        attributes["pads"] = [d.randint(0, size - d.of(1, 1, 1, 0)) for size in sizes * 2]
    return sizes, attributes


def image(d: Draw, count: int, channels: int) -> list[int]:
    return [d.of(1, 2), channels, *(d.randint(1, 10) for _ in range(count))]


@family
def convolutions(d: Draw) -> list[Tensor]:
    count, groups, depth = d.of(1, 1, 2, 2, 3), d.of(1, 1, 2), d.of(1, 2)
    (sizes, attributes), filters = window(d, count), groups * d.of(1, 2)
    operands = (
        d.data(image(d, count, groups * depth)),
        d.values([filters, depth, *sizes]),
        maybe(d, d.values([filters])),
    )
    if d.chance(0.8):
        return op(d, "Conv", *operands, group=groups, **attributes)
    activation, parameters = d.of(
        ("Relu", []),
        ("Tanh", []),
        ("Sigmoid", []),
        ("LeakyRelu", [0.3]),
        ("Clip", [-1.0, 2.0]),
        ("HardSigmoid", [0.3, 0.4]),
    )
    attributes |= {"activation": activation, "activation_params": parameters}
    return microsoft(d, "FusedConv", *operands, group=groups, **attributes)


@family
def transposed_convolutions(d: Draw) -> list[Tensor]:
    count, groups, filters = d.of(1, 1, 2), d.of(1, 1, 2), d.of(1, 2)
    (sizes, attributes), x = window(d, count), d.data(image(d, count, groups * 2))
    if d.chance(0.4):
        attributes["output_padding"] = [d.randrange(stride + 1) for stride in attributes["strides"]]
    if d.chance(0.4):
        full = [(n - 1) * step + size for n, step, size in zip(x.shape[2:], attributes["strides"], sizes, strict=True)]
        leading = [x.shape[0], groups * filters] * d.chance(0.2)
        attributes["output_shape"] = leading + [max(1, n + d.randint(-3, 2)) for n in full]
    weights, bias = d.values([groups * 2, filters, *sizes]), maybe(d, d.values([groups * filters]))
    return op(d, "ConvTranspose", x, weights, bias, group=groups, **attributes)


@family
def pools(d: Draw) -> list[Tensor]:
    name, since_ceil, since_dilation = d.of(("MaxPool", 10, 10), ("AveragePool", 10, 19), ("LpPool", 18, 18))
    count = d.of(1, 1, 2, 2, 3)
    sizes, attributes = window(d, count, opset(d) >= since_dilation)
    attributes |= d.some(ceil_mode=[0, 1, 1]) if opset(d) >= since_ceil else {}
    attributes |= {"AveragePool": d.some(count_include_pad=[0, 1]), "LpPool": d.some(p=[1, 2, 3])}.get(name, {})
    dtype = d.of(F32, F32, I8, U8) if name == "MaxPool" and opset(d) >= 12 else F32
    return op(d, name, d.data(image(d, count, 2), dtype), kernel_shape=sizes, **attributes)


@family
def resizes(d: Draw) -> list[Tensor]:
    x = d.data(d.of([1, 2], [1, 2], [1], []) + d.each(2, 1, 2, 3, 4, 5, 7, 10), d.of(F32, F32, F32, F32, I32, U8))
    leading = x.rank - 2
    scales = [1.0] * leading + d.each(2, 1, 1, 2, 2, 3, 0.5, 0.6, 0.3, 1.1, 1.2, 1.5, 2.5, 1 / 3, 0.99)
    if d.chance(0.15):
        scales[leading:] = [1 + d.of(0, 0.9) / n for n in x.shape[leading:]]
    if d.chance(0.1) and x.rank == 4:
        scales = [1, *scales[2:], 1]
    if opset(d) < 11:
        name = "Upsample" if opset(d) < 10 else "Resize"
        return op(d, name, x, np.array(scales, F32), mode=d.of("nearest", "linear"))
    attributes = {"mode": d.of("nearest", "nearest", "linear", "linear", "cubic")} | d.some(
        coordinate_transformation_mode=["half_pixel", "asymmetric", "pytorch_half_pixel", "align_corners"]
        + ["half_pixel_symmetric"] * (opset(d) >= 19)
        + ["tf_half_pixel_for_nn"] * (opset(d) < 13),
        nearest_mode=["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"],
    )
    if attributes["mode"] == "cubic":
        attributes |= d.some(cubic_coeff_a=[-0.5, -0.75], exclude_outside=[0, 1])
    sizes = [*x.shape[:leading], *(d.of(n, 1, 2 * n, d.randint(1, 12)) for n in x.shape[leading:])]
    by_sizes = d.chance()
    if opset(d) >= 18:
        attributes |= d.some(antialias=[0, 1]) if attributes["mode"] != "nearest" else {}
        if d.chance():
            order = d.of([-2, -1], [leading + 1, leading])
            attributes["axes"], scales, sizes = order, scales[-2:], sizes[-2:]
            attributes |= d.some(keep_aspect_ratio_policy=["not_larger", "not_smaller"]) if by_sizes else {}
    nothing = np.zeros(0, F32) if opset(d) < 13 else None
    return op(
        d, "Resize", x, nothing, *([nothing, longs(sizes)] if by_sizes else [np.array(scales, F32)]), **attributes
    )


@family
def reductions(d: Draw) -> list[Tensor]:
    kinds = "Sum Mean Prod Max Min L1 L2 SumSquare LogSum LogSumExp"
    name = f"Reduce{d.choice(kinds.split())}"
    x = d.data(d.shape(0, 3, empty=0.08), number(d), low=0.5 if name == "ReduceLogSum" else -4)
    axes, attributes = d.axes(x.rank), d.some(keepdims=[0, 1])
    axes += axes[:1] * d.chance(0.1)
    if opset(d) < (13 if name == "ReduceSum" else 18):
        return op(d, name, x, axes=axes, **attributes)
    return op(d, name, x, maybe(d, np.array(axes, I64), 0.8), **attributes, **d.some(noop_with_empty_axes=[0, 1]))


@family
def rankings(d: Draw) -> list[Tensor]:
    name = d.of("ArgMax", "ArgMin", "TopK", "TopK", "Hardmax", "Softmax", "LogSoftmax", "CumSum", "Unique")
    x = d.data(d.shape(1, 3), F32 if "max" in name else d.of(F32, F32, I32, I64))
    axis = d.axis(x.rank)
    if name.startswith("Arg"):
        last = d.some(select_last_index=[0, 1]) if opset(d) >= 12 else {}
        return op(d, name, x, axis=axis, **d.some(keepdims=[0, 1]), **last)
    if name.endswith("max"):
        return op(d, name, x, **d.some(axis=[axis]))
    opset(d, 11)
    if name == "TopK":
        k = longs([d.randint(0, x.shape[axis])])
        return op(d, name, x, k, results=2, axis=axis, **d.some(largest=[0, 1], sorted=[0, 1]))
    if name == "Unique":
        return op(d, name, x, results=4, **d.some(axis=[axis], sorted=[0, 1]))
    return op(d, name, x, longs(axis), **d.some(exclusive=[0, 1], reverse=[0, 1]))


@family
def arithmetic(d: Draw) -> list[Tensor]:
    name = d.of(
        "Div", "Div", "Mod", "Mod", "Mod", "Pow", "Pow", "Pow", "Mul", "Sub", "Max", "Mean", "PRelu", "BitShift"
    )
    opset(d, 14)
    dtype = d.of(U8, np.uint32, np.uint64) if name == "BitShift" else d.of(F32, F32, I32, I64, I8, U8, F64, np.float16)
    shape, span = d.shape(0, 3), 4 if name == "Pow" else d.of(4, 100)
    other = d.of(dtype, dtype, F32, I32, I64) if name == "Pow" else dtype
    a, b = d.data(shape, dtype, -span, span), d.values(d.of(shape, [], shape[-1:]), other, -span, span)
    b = np.where(b == 0, other(3), b) if name in ("Div", "Mod") else b
    a.samples = [np.where(x == 0, dtype(2), x) for x in a.samples] if name == "Pow" else a.samples
    attributes = {"Mod": d.some(fmod=[0, 1]), "BitShift": {"direction": d.of("LEFT", "RIGHT")}}.get(name, {})
    return op(d, name, a, d.given(b) if d.chance() else b, **attributes)


@family
def activations(d: Draw) -> list[Tensor]:
    slopes = [-1.5, -0.5, 0.0, 0.3, 1.0, 2.5]
    named = {
        **dict.fromkeys(["LeakyRelu", "Elu", "Celu", "ThresholdedRelu"], ("alpha",)),
        **dict.fromkeys(["Round", "Sign", "Softplus", "Softsign", "Mish", "HardSwish", "Reciprocal", "Erf"], ()),
        "Selu": ("alpha", "gamma"),
        "HardSigmoid": ("alpha", "beta"),
        "Shrink": ("lambd", "bias"),
    }
    name, x = d.choice([*named, "Clip", "Clip", "Clip", "QuickGelu"]), d.data([3, 7])
    if name == "QuickGelu":
        return microsoft(d, name, x, **d.some(alpha=slopes))
    if name != "Clip":
        opset(d, 18)
        return op(d, name, x, **d.some(**dict.fromkeys(named[name], slopes)))
    if opset(d) < 11:
        return op(d, name, x, **d.some(min=slopes, max=slopes))
    return op(d, name, x, *(maybe(d, F32(d.choice([*slopes, *slopes, np.nan])), 0.8) for _ in range(2)))


@family
def casts(d: Draw) -> list[Tensor]:
    types = [F32, F32, F64, np.float16, np.bool_, I8, U8, np.int16, np.uint16, I32, np.uint32, I64, np.uint64]
    source, target = d.choice(types), d.choice(types)
    # A float that does not fit an integer type has no defined result.
    is_bounded = np.dtype(source).kind == "f" and np.dtype(target).kind in "iu"
    span = min(d.of(3, 100, 40000, 2**30), 100 if is_bounded or source == np.float16 else 2**30)
    limits = np.iinfo(source) if np.dtype(source).kind in "iu" else np.iinfo(I64)
    low = 0 if is_bounded and np.dtype(target).kind == "u" else max(-span, limits.min)
    x = d.data([17], source, low, min(span, limits.max))
    return op(d, "Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(target)))


def indices(d: Draw, shape: Any, length: int, dtype: Any = I64) -> Any:
    values = d.values(shape, dtype, -length, max(length - 1, 0))
    return d.given(values) if d.chance() else values


@family
def indexing(d: Draw) -> list[Tensor]:
    x, which = d.data(d.shape(1, 3, empty=0), d.of(F32, F32, I32)), d.randrange(9)
    axis, _ = d.axis(x.rank), opset(d, 11)
    smaller = [d.randint(1, n) for n in x.shape]
    reduction = d.some(reduction=["none", "add", "mul"] + ["max", "min"] * (opset(d) >= 18)) if opset(d) >= 16 else {}
    if which == 0:
        return op(d, "Gather", x, indices(d, d.shape(0, 2), x.shape[axis], d.of(I32, I64)), axis=axis)
    if which == 1:
        return op(d, "GatherElements", x, indices(d, smaller, x.shape[axis], d.of(I32, I64)), axis=axis)
    if which == 2:
        batch = d.randrange(x.rank) if opset(d) >= 12 else 0
        shape = [*x.shape[:batch], *d.shape(0, 2), d.randint(1, x.rank - batch)]
        return op(d, "GatherND", x, indices(d, shape, min(x.shape)), **({"batch_dims": batch} if batch else {}))
    if which == 3:
        places, updates = indices(d, smaller, x.shape[axis]), d.data(smaller, x.dtype)
        return op(d, "ScatterElements", x, places, updates, axis=axis, **reduction)
    if which == 4:
        depth, count = d.randint(1, x.rank), d.randint(0, 3)
        places, updates = indices(d, [count, depth], min(x.shape)), d.data([count, *x.shape[depth:]], x.dtype)
        return op(d, "ScatterND", x, places, updates, **reduction)
    if which == 5:
        depth, dtype = d.randint(1, 4), d.of(I64, I64, F32, I32)
        places, values = d.data(x.shape, dtype, -6, 6), np.array([2, 5], d.of(F32, I64))
        return op(d, "OneHot", places, np.array(depth, dtype), values, axis=d.axis(x.rank + 1))
    if which == 6:
        opset(d, 14)
        return op(d, "Trilu", d.data(d.shape(2, 3)), maybe(d, I64(d.randint(-6, 6))), **d.some(upper=[0, 1]))
    if which == 7:
        return op(d, "Compress", x, d.values([d.randint(0, 7)], np.bool_), **d.some(axis=[axis]))
    y, batch = d.data([3, 4, 2]), d.randrange(2)
    lengths = d.values([y.shape[batch]], I64, 0, y.shape[1 - batch])
    return op(d, "ReverseSequence", y, lengths, batch_axis=batch, time_axis=1 - batch)


@family
def generators(d: Draw) -> list[Tensor]:
    opset(d, 17)
    if d.chance(0.6):
        dtype = d.of(F32, F32, F64, I32, I64, np.int16)
        start, limit = (dtype(d.randint(-20, 20) / d.of(1, 10)) for _ in range(2))
        return op(d, "Range", start, limit, dtype(d.of(1, -1, 2, -3, 0.1, 0.3, -0.7, 1.1)))
    if d.chance():
        return op(d, "EyeLike", d.data(d.shape(2, 2)), **d.some(k=range(-6, 7), dtype=[1, 6, 7]))
    name = d.of("HannWindow", "HammingWindow", "BlackmanWindow")
    return op(d, name, longs(d.randint(1, 9)), **d.some(periodic=[0, 1], output_datatype=[1, 11]))


@family
def products(d: Draw) -> list[Tensor]:
    (m, k, n), which = d.each(3, 0, 1, 1, 2, 2, 3, 3, 3), d.randrange(4)
    flips = {"transA": d.randrange(2), "transB": d.randrange(2)}
    a, b = [m, k][:: 1 - 2 * flips["transA"]], [k, n][:: 1 - 2 * flips["transB"]]
    if which == 0:
        dtype, a, b = number(d), d.of([k], [m, k], [2, m, k], [2, 1, m, k]), d.of([k], [k, n], [2, k, n])
        return op(d, "MatMul", d.data(a, dtype), d.data(b, dtype))
    if which == 1:
        term = maybe(d, d.values(d.of([], [1], [n], [1, n], [m, 1], [m, n])), 0.8)
        return op(d, "Gemm", d.data(a), d.values(b), term, **flips, **d.some(alpha=[0.0, -2.0], beta=[0.0, 0.5]))
    if which == 2:
        moved, leading = d.randrange(2), d.of([], [2], [2, 3])
        a, b = ([x[0], *leading, x[1]] if moved else [*leading, *x] for x in (a, d.of(b, b, [k, k])))
        flips |= {"transBatchA": moved, "transBatchB": moved}
        return microsoft(d, "FusedMatMul", d.data(d.of(a, a, [k])), d.data(d.of(b, b, [k])), **flips, alpha=0.5)
    opset(d, 12)
    equation = d.of(
        "ij,jk", "ij,kj->ki", "...j,jk->...k", "bA,aB", "i...,i...->...", "ij->", "ji", "i,j,i->j", "...i,...i"
    )
    lengths = {letter: d.of(2, 3) for letter in "ijkabAB"}
    terms = [term.replace("...", d.of("", "a", "ba")) for term in equation.split("->")[0].split(",")]
    operands = [d.data([1 if d.chance(0.1) else lengths[letter] for letter in term]) for term in terms]
    return op(d, "Einsum", *operands, equation=equation)


@family
def normalizations(d: Draw) -> list[Tensor]:
    x, which = d.given(d.graph.random((2, 4, *d.each(d.randint(0, 2), 1, 3, 4)))), d.randrange(9)
    axis, epsilon = d.axis(x.rank), d.some(epsilon=[0.1, 1e-3])
    channel = [d.values([4], low=0.5) for _ in range(4)]
    if which == 0:
        return op(d, "BatchNormalization", x, *channel, **epsilon)
    if which == 1:
        return op(d, "InstanceNormalization", x, *channel[:2], **epsilon)
    if which == 2:
        opset(d, 21)
        return op(d, "GroupNormalization", x, *channel[:2], num_groups=d.of(1, 2, 4), **epsilon)
    if which in (3, 4):
        name = d.of("LayerNormalization", "LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
        shape = d.of(x.shape[axis:], x.shape[axis:], x.shape[-1:], x.shape, x.shape[axis:][::-1], [x.shape[axis:][0]])
        is_full, _ = name == "LayerNormalization", opset(d, 23 if name.startswith("RMS") else 17)
        bias, results = maybe(d, d.values(shape), 0.5 * is_full), d.of(1, 3) if is_full else 1
        return op(d, name, x, d.values(shape), bias, results=results, axis=axis, **epsilon)
    if which == 5:
        return op(d, "MeanVarianceNormalization", x, axes=d.axes(x.rank))
    if which == 6:
        return op(d, "LpNormalization", d.data(x.shape, low=-0.6, high=0.4), axis=axis, **d.some(p=[1, 2]))
    if which == 7:
        return op(d, "LRN", x, size=d.randint(1, 7), **d.some(alpha=[0.5], beta=[0.3], bias=[2.0]))
    name, y = d.of("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), d.data([2, 3, 4])
    extras = [maybe(d, each) for each in channel[1 : 2 if "Simplified" in name else 3]]
    skip = d.data(d.of([2, 3, 4], [1, 3, 4], [3, 4]))
    return microsoft(d, name, y, skip, channel[0], *extras, results=d.of(1, 4), **epsilon)


def quantized(d: Draw, shape: Any, dtype: Any, is_input: bool = True) -> list[Any]:
    """Stored numbers, their scale and their zero point. They are small enough for no processor to saturate sums."""
    middle = 60 if dtype == U8 else 0
    values = d.values(shape, dtype, middle - 60, middle + 60)
    return [d.given(values) if is_input else values, F32(d.of(0.02, 0.05, 0.125)), dtype(middle + d.randint(-5, 5))]


@family
def quantization(d: Draw) -> list[Tensor]:
    shape, dtype, _ = d.shape(1, 3, empty=0), d.of(I8, U8), opset(d, 13)
    if d.chance(0.15):
        d.steps = 1
        return op(d, "DynamicQuantizeLinear", d.data(shape, F32, *d.of((-4, 4), (1, 4), (-4, -1), (0, 0))), results=3)
    axis, attributes = d.axis(len(shape)), {}
    each = d.of([], [1], [shape[axis]])
    if opset(d) >= 21:
        dtype = d.of(dtype, np.int16, np.uint16)
        if d.chance():
            attributes["block_size"] = d.randint(1, 3)
            each = [-(-n // attributes["block_size"]) if at == axis % len(shape) else n for at, n in enumerate(shape)]
    scale = np.asarray(d.graph.rng.choice([1, 0.5, 0.25, 1 / 64, -0.5], each), F32)
    zero = maybe(d, d.values(each, dtype, -9, 9), 0.8)
    if d.chance():
        return op(d, "QuantizeLinear", d.data(shape), scale, zero, axis=axis, **attributes)
    if d.chance(0.2):
        dtype, zero = I32, maybe(d, d.values(each, I32, -9, 9))
    return op(d, "DequantizeLinear", d.data(shape, dtype, -100, 100), scale, zero, axis=axis, **attributes)


@family
def quantized_layers(d: Draw) -> list[Tensor]:
    dtype, which, count, d.steps = d.of(U8, U8, I8), d.randrange(7), d.of(1, 2), 1
    result, _ = [F32(d.of(0.1, 0.3)), dtype(9)], opset(d, 13)
    sizes, attributes = window(d, count, dilates=which < 2)
    if which < 2:
        x, w = quantized(d, image(d, count, 2), dtype), quantized(d, [3, 2, *sizes], d.of(I8, dtype), False)
        if which:
            return op(d, "ConvInteger", x[0], w[0], x[2], maybe(d, w[2]), **attributes)
        return op(d, "QLinearConv", *x, *w, *result, maybe(d, d.values([3], I32, -900, 900)), **attributes)
    if which == 2:
        attributes |= d.some(ceil_mode=[0, 1], count_include_pad=[0, 1], channels_last=[0, 1])
        x = quantized(d, [1, *d.each(count + 1, 3, 5, 8)], dtype)
        return microsoft(d, "QLinearAveragePool", *x, *result, kernel_shape=sizes, **attributes)
    if which == 3:
        a, b = quantized(d, d.of([3, 3], [2, 3, 3], [3]), dtype), quantized(d, [3, 3], d.of(I8, dtype), False)
        a[2], b[2] = (d.of(x[2], np.arange(3, dtype=x[2].dtype)) for x in (a, b))
        return op(d, "MatMulInteger", a[0], b[0], a[2], b[2])
    if which == 4:
        a, b = quantized(d, [3, 3], dtype), quantized(d, [3, 3], I8, False)
        term, flips = maybe(d, d.values(d.of([3], [3, 1], [3, 3], []), I32, -900, 900)), {"transA": d.randrange(2)}
        return microsoft(d, "QGemm", *a, *b, term, *result * d.chance(), **flips, **d.some(transB=[1], alpha=[0.5]))
    if which == 5:
        x, scale = (
            quantized(d, [2, 3, 4], dtype),
            [F32(d.of(1 / 256, 1 / 100)), dtype(np.iinfo(dtype).min + d.of(0, 9))],
        )
        return microsoft(d, "QLinearSoftmax", *x, *scale, opset=d.of(11, 13), **d.some(axis=range(-3, 3)))
    a, b = quantized(d, [2, 3], dtype), quantized(d, d.of([2, 3], [3], [2, 1], []), dtype)
    return microsoft(d, d.of("QLinearAdd", "QLinearMul"), *d.of(a + b, b + a), *result)


@family
def packed_products(d: Draw) -> list[Tensor]:
    which, depth = d.randrange(5), d.of(16, 20, 40)
    shape = d.of([depth], [3, depth], [2, 3, depth])
    if which == 0:
        bits, size = d.of(2, 4, 4, 8), d.of(16, 32)
        count = -(-depth // size)
        zeros = d.of(None, d.values([3, -(-count * bits // 8)], U8, 0, 255), d.values([3, count], F32, 0, 3))
        operands = [d.values([3, count, size * bits // 8], U8, 0, 255), d.values([3, count]), zeros, None]
        bias = maybe(d, d.values([3]))
        return microsoft(d, "MatMulNBits", d.data(shape), *operands, bias, K=depth, N=3, bits=bits, block_size=size)
    if which == 1:
        names = {"Relu": 0, "Tanh": 0, "Sigmoid": 0, "Softplus": 0, "LeakyRelu": 1, "Elu": 1, "HardSigmoid": 2}
        name = d.choice(list(names))
        attributes = dict([("activation_alpha", 0.3), ("activation_beta", 0.6)][: names[name]]) | d.some(beta=[0.5])
        operands = [d.data([2, 3]), d.values([3, 3]), maybe(d, d.values(d.of([3], [2, 1])))]
        return microsoft(d, "FusedGemm", *operands, activation=name, **attributes, **d.some(transB=[1]))
    stored, _, zero = quantized(d, [depth, 12], d.of(I8, U8), is_input=False)
    each, bias = d.of([], [1], [12]), d.values([12], low=-1, high=1)
    scale, zeros = d.values(each, F32, 0.5, 2) / F32(500), maybe(d, zero + d.values(each, zero.dtype, 0, 3))
    if which == 2:
        return microsoft(d, "DynamicQuantizeMatMul", d.data(shape), stored, scale, zeros, maybe(d, bias))
    x = quantized(d, shape if which == 3 else [2, 3, depth], U8)
    if which == 3:
        return microsoft(d, "MatMulIntegerToFloat", x[0], stored, x[1], scale, maybe(d, x[2]), zeros, maybe(d, bias))
    operands = [x[0], stored, bias, x[1], scale, key_mask(d, 2, 3, 3), maybe(d, x[2]), zeros]
    return microsoft(d, "QAttention", *operands, num_heads=2, **d.some(unidirectional=[0, 1], scale=[0.3]))


@family
def recurrences(d: Draw) -> list[Tensor]:
    name, gates, functions = d.of(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction, (steps, batch, hidden) = d.of("forward", "reverse", "bidirectional"), d.each(3, 1, 2, 3)
    ways = 1 + (direction == "bidirectional")
    attributes = d.some(linear_before_reset=[0, 1]) if name == "GRU" else {}
    if d.chance(0.3):
        attributes["activations"] = d.each(ways * functions, "Sigmoid", "Tanh", "Relu")
    weights = [d.graph.weights(ways, gates * hidden, depth) for depth in (2, hidden)]
    bias, lengths = d.values([ways, 2 * gates * hidden], high=1, low=-1), d.values([batch], I32, 0, steps)
    state = [maybe(d, d.values([ways, batch, hidden], low=-1, high=1)) for _ in range(1 + (name == "LSTM"))]
    state += [maybe(d, d.values([ways, 3 * hidden], low=-1, high=1))] * (name == "LSTM")
    operands = [d.data([steps, batch, 2]), *weights, maybe(d, bias), maybe(d, lengths), *state]
    return op(d, name, *operands, results=2 + (name == "LSTM"), hidden_size=hidden, direction=direction, **attributes)


@family
def sampling(d: Draw) -> list[Tensor]:
    which, x = d.randrange(5), d.data([2, 2, d.randint(1, 5), d.randint(1, 5)])
    if which < 2:
        modes = ["linear", "cubic"] if opset(d, 16) >= 20 else ["bilinear", "bicubic"]
        attributes = d.some(mode=[*modes, "nearest"], padding_mode=["zeros", "border", "reflection"])
        span = d.of(1, 1.5, 4)
        return op(
            d, "GridSample", x, d.data([2, 2, 3, 2], F32, -span, span), **attributes, **d.some(align_corners=[0, 1])
        )
    if which == 2:
        attributes = d.some(mode=["avg", "max"], sampling_ratio=[0, 1, 2], spatial_scale=[0.5, 1.0], output_height=[2])
        if opset(d, 10) >= 16:
            attributes |= d.some(coordinate_transformation_mode=["half_pixel", "output_half_pixel"])
        return op(d, "RoiAlign", x, d.data([3, 4], F32, -2, 6), longs([1, 0, 1]), **attributes)
    if which == 3:
        opset(d, 20)
        size = longs([2, 1, d.randint(1, 3), d.randint(1, 3)])
        return op(d, "AffineGrid", d.data([2, 2, 3]), size, **d.some(align_corners=[0, 1]))
    opset(d, 11)
    limits = [longs([d.randint(0, 4)]), np.array([d.of(0, 0.25, 0.5, 1)], F32), np.array([d.of(0, 0.5, -1)], F32)]
    boxes, scores = d.data([2, 6, 4], F32, -1, 2), d.data([2, 2, 6], F32, -1, 1)
    return op(d, "NonMaxSuppression", boxes, scores, *limits[: d.randint(1, 3)], **d.some(center_point_box=[0, 1]))


@family
def transforms(d: Draw) -> list[Tensor]:
    parts, sides = d.of(1, 2), d.some(onesided=[0, 1])
    if opset(d, 17) and d.chance():
        size = d.randint(1, 8)
        window = maybe(d, d.values([size]))
        return op(d, "STFT", d.data([2, 12, parts]), longs(d.randint(1, 5)), window, longs(size), **sides)
    x, length = d.data([2, d.randint(1, 8), d.randint(1, 5), parts]), maybe(d, I64(d.randint(1, 9)))
    axis, sides = d.of(1, 2, -2, -3), sides | d.some(inverse=[0, 1])
    if opset(d) >= 20:
        return op(d, "DFT", x, length, maybe(d, I64(axis)), **sides)
    return op(d, "DFT", x, length, **d.some(axis=[axis]), **sides)


def key_mask(d: Draw, batch: int, rows: int, keys: int) -> Tensor | None:
    ends, starts = d.values([batch], I32, 0, keys), d.values([batch], I32, 0, keys)
    flags = [d.values(shape, I32, *d.of((0, 1), (0, 1), (-1, 2))) for shape in ([batch, keys], [batch, rows, keys])]
    return d.given(d.of(ends, np.concatenate([ends, starts]), *flags, *flags)) if d.chance(0.6) else None


def score_bias(d: Draw, batch: int, rows: int, keys: int) -> Tensor | None:
    return d.data([d.of(1, batch), d.of(1, 2), rows, keys]) if d.chance(0.3) else None


@family
def fused_attention(d: Draw) -> list[Tensor]:
    batch, rows, past = d.of(1, 2), d.randint(1, 3), d.of(0, 0, 2)
    attributes = d.some(unidirectional=[0, 1], scale=[0.0, 0.3], mask_filter_value=[-10000.0, -3.0])
    x = d.data([batch, rows, 8], low=-1, high=1)
    if d.chance(0.35):
        widths = d.of([8, 8, 8], [8, 8, 8], [4, 4, 8])
        attributes["qkv_hidden_sizes"] = widths * (widths[0] == 4)
        weights = d.graph.weights(8, sum(widths)), d.graph.weights(sum(widths))
        mask, cache = key_mask(d, batch, rows, rows + past), d.data([2, batch, 2, past, 4]) if past else None
        bias = score_bias(d, batch, rows, rows + past)
        return microsoft(
            d, "Attention", x, *weights, mask, cache, bias, results=1 + bool(past), num_heads=2, **attributes
        )
    new, width = d.of(rows, rows, 1, 5), d.of(8, 8, 4)
    shapes = d.of(*[([batch, new, 8], [batch, new, width])] * 3, ([batch, 2, new, 4], [batch, 2, new, width // 2]))
    operands = [*map(d.data, shapes), maybe(d, d.values([16 + width])), key_mask(d, batch, rows, new + past)]
    operands += [score_bias(d, batch, rows, new + past)]
    operands += [d.data([batch, 2, past, size]) if past else None for size in (4, width // 2)]
    # With a past and no present, the runtime reads memory that it never set.
    results = 3 if past else d.of(1, 3)
    return microsoft(d, "MultiHeadAttention", x, *operands, results=results, num_heads=2, **attributes)


@family
def grouped_attention(d: Draw) -> list[Tensor]:
    batch, rows, past, shared = d.of(1, 1, 2), d.of(1, 1, 2, 4), d.of(0, 0, 1, 3), d.of(1, 2)
    total, room = rows + past, d.of(past, past, rows + past + 2)
    attributes = d.some(
        scale=[0.0, 0.3], softcap=[0.0, 1.5], local_window_size=[-1, 0, 1, 1, 2, 3], smooth_softmax=[0, 1]
    )
    if d.chance(0.3):
        operands: list[Any] = [d.data([batch, rows, 32 + 32 * shared], low=-1, high=1), None, None]
    else:
        operands = [d.data([batch, rows, 16 * heads], low=-1, high=1) for heads in (2, shared, shared)]
    operands += [d.data([batch, shared, room, 16]) if room else None for _ in range(2)]
    lasts = [total - 1 if d.chance(0.5) else d.randrange(total) for _ in range(batch)]
    operands += [d.given(lasts, I32) if d.chance() else constant(lasts, I32), I32(total), None, None, None]
    if d.chance():
        attributes |= {"do_rotary": 1} | d.some(rotary_interleaved=[0, 1])
        operands[7:] = [d.values([16, 8], low=-1, high=1), d.values([16, 8], low=-1, high=1), None]
        operands[9] = d.data([batch, rows], I64, 0, 9) if d.chance() else None
    operands += [score_bias(d, batch, rows, total), maybe(d, d.values([2]), 0.2)]
    return microsoft(d, "GroupQueryAttention", *operands, results=3, num_heads=2, kv_num_heads=shared, **attributes)


@family
def standard_attention(d: Draw) -> list[Tensor]:
    batch, rows, new, past, shared = d.of(1, 2), d.randint(1, 3), d.randint(1, 4), d.of(0, 0, 2), d.of(1, 2)
    attributes = d.some(is_causal=[0, 1], scale=[0.3, 2.0], softcap=[0.0, 1.5], qk_matmul_output_mode=range(4))
    shapes = [[batch, heads, length, 4] for heads, length in [(4, rows), (shared, new), (shared, new)]]
    if d.chance():
        attributes |= {"q_num_heads": 4, "kv_num_heads": shared}
        shapes = [[batch, length, heads * 4] for _, heads, length, _ in shapes]
    operands: list[Tensor | None] = [d.data(shape, low=-1, high=1) for shape in shapes]
    mask = [*d.of([], [1], [4], [batch, 1], [batch, 4]), d.of(*[rows] * 5, 1), d.of(*[new + past] * 6, 1, new)]
    operands += [d.data(mask, d.of(F32, np.bool_)) if d.chance(0.6) else None]
    operands += [d.data([batch, shared, past, 4]) if past else None for _ in range(2)]
    if opset(d, d.of(23, 24)) >= 24 and not past and d.chance():
        operands += [d.data([batch], I64, 0, new)]
    return op(d, "Attention", *operands, results=d.of(3, 4) if past else d.of(1, 1, 4), **attributes)


@family
def rotations(d: Draw) -> list[Tensor]:
    batch, rows, turned = d.of(1, 2), d.of(1, 3), d.of(8, 8, 4)
    x = d.data(d.of([batch, rows, 16], [batch, 2, rows, 8]))
    attributes = d.some(interleaved=[0, 1], rotary_embedding_dim=[turned, turned, 0], num_heads=[2])
    places = d.data(d.of(*[[batch, rows]] * 5, [1], [], [1, 1], [1, rows]), I64, 0, 5)
    tables = [d.values([9, d.of(turned // 2, 4)], low=-1, high=1)] * 2
    tables[1] = d.values(tables[0].shape, low=-1, high=1)
    if d.chance(0.6):
        return microsoft(d, "RotaryEmbedding", x, places, *tables, **attributes)
    opset(d, 23)
    if d.chance():
        return op(d, "RotaryEmbedding", x, *tables, places, **attributes)
    return op(d, "RotaryEmbedding", x, *(d.values([batch, rows, turned // 2]) for _ in range(2)), **attributes)


@family
def embeddings_and_losses(d: Draw) -> list[Tensor]:
    if d.chance():
        words, segments, mask = (d.data([2, 3], I32, 0, high) for high in (4, 1, d.of(1, 2)))
        tables, places = [d.values([5, 4]) for _ in range(3)], maybe(d, d.values(d.of([2, 3], [1, 3]), I32, 0, 4))
        operands = [words, segments, *tables, d.values([4]), d.values([4]), d.of(mask, None), places]
        return microsoft(d, "EmbedLayerNormalization", *operands, results=d.of(2, 3), **d.some(mask_index_type=[0, 1]))
    name, rest, _ = d.of("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), d.shape(0, 2, empty=0), opset(d, 13)
    operands = [d.data([3, 4, *rest]), d.data([3, *rest], I64, 0, 3), maybe(d, d.values([4], low=0.5))]
    return op(d, name, *operands, **d.some(reduction=["none", "sum", "mean"], ignore_index=[1, -1, 9]))
