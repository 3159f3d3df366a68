"""Ops that move data, and the arithmetic on shapes that exporters leave around them."""

import math

import numpy as np

from ...differential.draft import Draft, require, step
from ...differential.graph import Tensor, constant
from ..builder import longs
from .forms import listed, opset, pad, some_axes, unsqueeze

RANKED = range(1, 7)
FAR = 2**63 - 1


def length_of(d: Draft, x: Tensor, axis: int) -> Tensor:
    return d.op("Gather", d.op("Shape", x, to=np.int64), longs(axis))


def shortest(x: Tensor, axis: int) -> int:
    return min(sample.shape[axis] for sample in x.samples)


def joined(d: Draft, parts: list[Tensor], axis: int) -> Tensor:
    require(all(x.rank == parts[0].rank and -x.rank <= axis < x.rank for x in parts))
    # The runtime lets empty parts have any shape, which the standard does not.
    require(len({str([np.delete(sample.shape, axis) for sample in x.samples]) for x in parts}) == 1)
    return d.op("Concat", *d.sample(parts, len(parts)), axis=axis)


@step(weight=8)
def reshape(d: Draft, x: Tensor) -> Tensor:
    shape = d.factors(math.prod(x.shape), d.randint(0, 6))
    shape = [0 if x.shape[axis : axis + 1] == (size,) and d.chance(0.4) else size for axis, size in enumerate(shape)]
    if shape and d.chance(0.5):
        shape[d.axis(len(shape))] = -1
    return d.op("Reshape", x, longs(shape), **({"allowzero": 1} if 0 in x.shape and d.chance(0.7) else {}))


@step(weight=5, ranks=RANKED)
def computed_reshape(d: Draft, x: Tensor) -> Tensor:
    lengths = [length_of(d, x, axis - x.rank * d.chance(0.2)) for axis in d.sample(range(x.rank), x.rank)]
    if x.rank > 1 and d.chance(0.5):
        lengths[:2] = [d.op("Mul", *lengths[:2])]
    if d.chance(0.3):
        lengths[-1:] = [d.op("Div", lengths[-1], longs(2)), longs(2)]
    parts = [unsqueeze(d, length, [0]) for length in lengths]
    if d.chance(0.4):
        parts[d.axis(len(parts))] = longs([-1])
    return d.op("Reshape", x, d.op("Concat", *parts, axis=0))


@step("fil", weight=3, ranks=RANKED)
def computed_partner(d: Draft, x: Tensor) -> Tensor:
    shape, way = d.op("Shape", x, to=np.int64), d.randrange(3)
    if way == 0:
        other = d.op("ConstantOfShape", shape, to=x.dtype, value=np.array([d.one_of(0, 1, 2)], x.dtype))
    elif way == 1:
        other = d.op("Expand", d.constant(d.one_of((), x.shape[-1:]), x), shape)
    else:
        positions = d.op("Range", longs(0), length_of(d, x, -1), longs(1))
        other = d.op("Gather", d.constant((12,), x), positions)
    return d.op(d.one_of("Add", "Mul"), x, other)


@step(weight=6)
def unit_axes(d: Draft, x: Tensor) -> Tensor:
    units = [axis for axis in some_axes(d, x.rank) if x.shape[axis] == 1] if x.rank else []
    if units:
        return listed(d, "Squeeze", x, 13, "axes", [axis % x.rank for axis in units] if opset(d) < 11 else units)
    return d.op("Flatten", x, axis=d.randint(0, x.rank)) if d.chance(0.25) else unsqueeze(d, x, [d.axis(x.rank + 1)])


@step(weight=10, ranks=range(2, 7))
def transpose(d: Draft, x: Tensor) -> Tensor:
    return d.op("Transpose", x, perm=d.sample(range(x.rank), x.rank)) if d.chance(0.95) else d.op("Transpose", x)


@step(weight=8, ranks=RANKED)
def slices(d: Draft, x: Tensor) -> Tensor:
    axes = some_axes(d, x.rank)
    steps = [d.one_of(1, 1, 1, 2, -1, -2) if opset(d) >= 10 else 1 for _ in axes]
    starts = [d.one_of(0 if each > 0 else -1, d.axis(x.shape[axis])) for axis, each in zip(axes, steps, strict=True)]
    ends = [
        d.one_of(FAR * np.sign(each), 99, -1, d.axis(x.shape[axis])) for axis, each in zip(axes, steps, strict=True)
    ]
    if opset(d) < 10:
        return d.op("Slice", x, starts=starts, ends=[int(end) for end in ends], axes=axes)
    if d.chance(0.2):
        end = unsqueeze(d, d.op("Sub", length_of(d, x, axes[0]), longs(d.randint(0, 2))), [0])
        return d.op("Slice", x, longs([0]), end, longs(axes[:1]))
    return d.op("Slice", x, *map(longs, [starts, ends, axes, steps]))


@step(weight=4, ranks=RANKED)
def split(d: Draft, x: Tensor) -> Tensor:
    axis = d.axis(x.rank)
    require(x.shape[axis] > 1)
    sizes = [first := d.randrange(1, x.shape[axis]), x.shape[axis] - first]
    if d.chance(0.3):
        parts = [d.op("Gather", x, longs(at if d.chance(0.8) else [at]), axis=axis) for at in range(x.shape[axis])][:3]
    elif opset(d) >= 13:
        parts = d.graph.run("Split", [x, longs(sizes)], [x, x], axis=axis)
    else:
        parts = d.graph.run("Split", [x], [x, x], axis=axis, split=sizes)
    return joined(d, parts, d.one_of(axis, -1)) if d.chance(0.4) else d.choice(parts)


@step(weight=5, ranks=RANKED)
def join(d: Draft, x: Tensor) -> Tensor:
    axis, other = d.randrange(x.rank), 0 if d.has_empty else 2
    shapes = [
        (*x.shape[:axis], d.one_of(x.shape[axis], 1, other), *x.shape[axis + 1 :]) for _ in range(d.one_of(0, 1, 1, 5))
    ]
    parts = [x, *(d.partner(shape, x) for shape in shapes)]
    return joined(d, parts, axis - x.rank * d.chance(0.3))


@step("fil", weight=4, ranks=RANKED)
def padding(d: Draft, x: Tensor) -> Tensor:
    mode = d.one_of("constant", "constant", "reflect", "edge")
    choices = [0, 0, 0, 1, 2, -1 if mode == "constant" else 0]
    return pad(
        d, x, [min(d.choice(choices), shortest(x, axis) - 1) for axis in [*range(x.rank)] * 2], mode, d.one_of(0, 2)
    )


@step(weight=4)
def repetition(d: Draft, x: Tensor) -> Tensor:
    if x.rank and d.chance(0.4):
        return d.op("Tile", x, longs([d.one_of(1, 1, 2, 3) for _ in x.shape]))
    return d.op("Expand", x, longs(d.broadcastable(x.shape)))


def indices(d: Draft, shape: tuple[int, ...], length: int, dtype: type = np.int64) -> Tensor:
    low = d.one_of(0, -length)
    if d.chance(0.4):
        return d.graph.input(shape, dtype, low, length - 1)
    return constant(d.graph.random(shape, dtype, low, length - 1))


@step(weight=6, ranks=RANKED)
def gather(d: Draft, x: Tensor) -> Tensor:
    axis, way = d.axis(x.rank), d.randrange(5)
    if way == 0:
        return d.op("GatherElements", x, indices(d, x.shape, shortest(x, axis)), axis=axis)
    if way == 1:
        depth = d.randint(1, x.rank)
        return d.op("GatherND", x, indices(d, (2, depth), min(shortest(x, axis) for axis in range(depth))))
    shape = d.one_of((), (), (1,), (3,), (2, 2))
    return d.op("Gather", x, indices(d, shape, shortest(x, axis), d.one_of(np.int64, np.int32)), axis=axis)


@step("fl", weight=2, ranks=range(1, 4))
def scatter(d: Draft, x: Tensor) -> Tensor:
    depth = d.randint(1, x.rank)
    places = np.stack(np.indices(x.shape[:depth]), -1)[..., d.randrange(x.shape[depth - 1]) :, :]
    return d.op("ScatterND", x, longs(places), d.partner((*places.shape[:-1], *x.shape[depth:]), x))


@step("f", weight=2, ranks=[4])
def blocks(d: Draft, x: Tensor) -> Tensor:
    if d.chance(0.5):
        return d.op("SpaceToDepth", x, blocksize=2)
    return d.op("DepthToSpace", x, blocksize=2, **d.one_of({}, {"mode": "CRD"}))
