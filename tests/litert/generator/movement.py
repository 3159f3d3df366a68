"""Ops that move elements about."""

import math

import numpy as np
from ai_edge_litert.schema_py_generated import TensorType

from ...differential.draft import Draft, Shape, kind, real_values, require, step
from ...differential.graph import Tensor, constant, declared

SOME_AXES = range(1, 7)


@step(weight=10)
def reshape(d: Draft, x: Tensor) -> Tensor:
    shape, at = list(x.shape), d.randint(0, x.rank)
    end = d.randint(at, x.rank)
    shape[at:end] = d.factors(math.prod(shape[at:end]), d.randint(1, 3))
    if d.chance(0.4):
        shape = d.factors(math.prod(shape), d.one_of(0, 1, 2, 3, 4, 4, 4, 5, 6))
    if not shape or d.chance(0.1):
        return d.op("RESHAPE", x, newShape=shape)
    if d.chance(0.3):
        shape[d.randrange(len(shape))] = -1
    return d.op("RESHAPE", x, shape)


@step(weight=2)
def expand_dims(d: Draft, x: Tensor) -> Tensor:
    return d.op("EXPAND_DIMS", x, d.axis(x.rank + 1))


@step(weight=2, ranks=SOME_AXES)
def squeeze(d: Draft, x: Tensor) -> Tensor:
    axes = [axis - d.one_of(0, x.rank) for axis, size in enumerate(x.shape) if size == 1 and d.chance(0.6)]
    return d.op("SQUEEZE", x, squeezeDims=axes)


@step(weight=10, ranks=SOME_AXES)
def transpose(d: Draft, x: Tensor) -> Tensor:
    return d.op("TRANSPOSE", x, [axis - x.rank * d.chance(0.03) for axis in d.sample(range(x.rank), x.rank)])


@step(weight=3, ranks=range(1, 6))
def plain_slice(d: Draft, x: Tensor) -> Tensor:
    begin = [d.one_of(0, 0, d.randrange(size)) for size in x.shape]
    sizes = [d.one_of(-1, size - at, d.randint(1, size - at)) for at, size in zip(begin, x.shape, strict=True)]
    if d.has_empty and d.chance(0.5):
        sizes[d.axis(x.rank)] = 0
    start = positions(d, (x.rank,), 2) if min(x.shape) > 1 and d.chance(0.3) else None
    if start:
        return d.op("SLICE", x, start, constant([size - 1 for size in x.shape], start.dtype))
    return d.op("SLICE", x, begin, sizes)


@step(weight=7, ranks=range(1, 6))
def strided_slice(d: Draft, x: Tensor) -> Tensor:
    masks = dict.fromkeys(["beginMask", "endMask", "shrinkAxisMask", "newAxisMask", "ellipsisMask"], 0)
    rows: list[tuple[int, int, int]] = []

    def mark(mask: str, probability: float) -> bool:
        masks[mask] |= (is_set := d.chance(probability)) << len(rows)
        return is_set

    for size in x.shape[: d.one_of(x.rank, x.rank, d.randint(1, x.rank))]:
        if x.rank < 5 and not masks["newAxisMask"] and mark("newAxisMask", 0.08):
            rows.append((0, 0, 1))
        first = d.one_of(0, d.randrange(size))
        last = d.one_of(size - 1, d.randrange(first, size))
        stride = 1 if mark("shrinkAxisMask", 0.15) else d.one_of(1, 1, 1, 2, 3, -1, -2)
        begin, end = (first, last + 1) if stride > 0 else (last, first - 1 - size)
        if not masks["shrinkAxisMask"] >> len(rows):
            mark("beginMask", 0.3)
            mark("endMask", 0.3)
        rows.append((begin - size * d.chance(0.2), end + 9 * (end == size and d.chance(0.3)), stride))
    if len(rows) < x.rank and mark("ellipsisMask", 0.5):
        rows.append((0, 0, 1))
    return d.op("STRIDED_SLICE", x, *zip(*rows, strict=True), **masks)


@step(weight=5, ranks=SOME_AXES)
def concatenation(d: Draft, x: Tensor) -> Tensor:
    axis, parts = d.axis(x.rank), [x]
    for _ in range(d.one_of(0, 1, 1, 1, 2, 3)):
        shape = list(x.shape)
        shape[axis] = d.one_of(shape[axis], 1, 0 if d.has_empty else 2)
        parts.insert(d.randint(0, len(parts)), d.partner(tuple(shape), x, rescaled=kind(x) == "u"))
    return d.op("CONCATENATION", *parts, axis=axis)


@step(weight=3, ranks=range(6))
def pack(d: Draft, x: Tensor) -> Tensor:
    parts = [x, *(d.partner(x.shape, x) for _ in range(d.randint(0, 2)))]
    return d.op("PACK", *d.sample(parts, len(parts)), valuesCount=len(parts), axis=d.axis(x.rank + 1))


@step(weight=5, ranks=SOME_AXES)
def split(d: Draft, x: Tensor) -> Tensor:
    axis = d.axis(x.rank)
    size, count = x.shape[axis], d.randint(1, 3)
    if size <= 4 and d.chance(0.4):
        parts = d.graph.run("UNPACK", [x], [x] * size, num=size, axis=axis)
        name, options = "PACK", {"valuesCount": size}
    elif size % count == 0:
        parts = d.graph.run("SPLIT", [axis, x], [x] * count, numSplits=count)
        name, options = "CONCATENATION", {}
    else:
        require(size > 1)
        first = d.randrange(1, size)
        parts = d.graph.run("SPLIT_V", [x, [first, d.one_of(-1, size - first)], axis], [x] * 2, numSplits=2)
        name, options = "CONCATENATION", {}
    if d.chance(0.3):
        return d.op(name, *d.sample(parts, len(parts)), axis=d.one_of(axis, axis, 0), **options)
    return d.choice(parts)


@step("filqu", weight=5, ranks=range(1, 6))
def pad(d: Draft, x: Tensor) -> Tensor:
    name, mode = d.one_of("PAD", "PAD", "PADV2", "MIRROR_PAD"), d.randrange(2)
    most = [size - 1 + mode if name == "MIRROR_PAD" else 2 for size in x.shape]
    amounts = d.indices([[min(d.one_of(0, 0, 0, 1, 2), limit) for _ in range(2)] for limit in most])
    if name == "PADV2":
        return d.op(name, x, amounts, d.partner(d.one_of((), (1,)), x))
    return d.op(name, x, amounts, **({"mode": mode} if name == "MIRROR_PAD" else {}))


@step(weight=2, ranks=SOME_AXES)
def tile(d: Draft, x: Tensor) -> Tensor:
    return d.op("TILE", x, d.indices([d.one_of(1, 1, 1, 2, 3) for _ in x.shape]))


@step(weight=3)
def broadcast(d: Draft, x: Tensor) -> Tensor:
    shape = np.broadcast_shapes(x.shape, d.shape(d.randint(0, 1)) + tuple(n if n > 1 else 3 for n in x.shape))
    require(shape)
    return d.op("BROADCAST_TO", x, d.indices(shape))


@step(weight=2, ranks=SOME_AXES)
def reverse(d: Draft, x: Tensor) -> Tensor:
    first = d.randrange(x.rank)
    return d.op("REVERSE_V2", x, [first - x.rank * d.chance(0.3)] if d.chance(0.7) else list(range(first, x.rank)))


def positions(d: Draft, shape: Shape, size: int) -> Tensor:
    dtype = d.one_of(np.int32, np.int32, np.int64)
    if d.chance(0.5):
        return d.graph.input(shape, dtype, 0, size - 1)
    in_order = (d.randrange(size) + d.one_of(1, 1, 2, -1) * np.arange(math.prod(shape)).reshape(shape)) % size
    return constant(in_order if d.chance(0.5) else d.graph.random(shape, dtype, 0, size - 1), dtype)


@step(weight=5, ranks=SOME_AXES)
def gather(d: Draft, x: Tensor) -> Tensor:
    axis = d.axis(x.rank)
    batch = d.one_of(0, 0, d.randint(0, axis % x.rank))
    indices = positions(d, x.shape[:batch] + d.shape(d.one_of(0, 1, 1, 2)), x.shape[axis])
    return d.op("GATHER", x, indices, axis=axis, batchDims=batch)


@step(weight=3, ranks=SOME_AXES)
def gather_nd(d: Draft, x: Tensor) -> Tensor:
    depth = d.randint(1, min(x.rank, 3))
    return d.op("GATHER_ND", x, positions(d, (*d.shape(d.randint(0, 2)), depth), min(x.shape[:depth])))


@step("il", weight=8, ranks=range(5))
def look_up(d: Draft, x: Tensor) -> Tensor:
    values = real_values(x)
    if d.chance(0.4):
        on, off = d.one_of((1.0, 0.0), (1.0, 0.0), (2.5, -1.0), (1, 0), (True, False))
        return d.op("ONE_HOT", x, d.randint(1, 6), on, off, to=constant(on).dtype, axis=d.randint(-1, x.rank))
    # Only an input or a position is sure to stay within the table on other data.
    require(x in d.graph.inputs or d.graph.ops[-1].name.startswith("ARG_") and x in d.graph.ops[-1].results)
    require(values.min() >= 0)
    table = d.partner((max(int(values.max()) + 1, 12), *d.shape(d.randint(0, 2))), declared())
    return d.op("GATHER", table, x, axis=0)


@step("fiqb", ranks=range(1, 5))
def update_slice(d: Draft, x: Tensor) -> Tensor:
    update = d.partner(tuple(d.one_of(size, d.randint(1, size)) for size in x.shape), x)
    return d.op("DYNAMIC_UPDATE_SLICE", x, update, positions(d, (x.rank,), 4))


@step("fiq", ranks=range(1, 5))
def scatter(d: Draft, x: Tensor) -> Tensor:
    require(not x.quant)
    size = d.randint(1, 5)
    indices = constant(d.graph.random((x.shape[0], 1), np.int32, 0, size - 1))
    return d.op("SCATTER_ND", indices, x, [size, *x.shape[1:]], to=x.dtype)


@step("filqu", weight=4, ranks=[4])
def blocks(d: Draft, x: Tensor) -> Tensor:
    name = d.one_of("SPACE_TO_DEPTH", "DEPTH_TO_SPACE", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
    if name == "SPACE_TO_BATCH_ND":
        return d.op(name, x, [2, 2], [d.sample([0, size % 2], 2) for size in x.shape[1:3]])
    if name == "BATCH_TO_SPACE_ND":
        return d.op(name, x, d.one_of([2, 1], [1, 2], [2, 2]), [[0, d.randrange(2)], [d.randrange(2), 0]])
    return d.op(name, x, blockSize=2)


@step("filb", ranks=SOME_AXES)
def filled_like(d: Draft, x: Tensor) -> Tensor:
    return d.op("FILL", d.op("SHAPE", x, to=np.int32, outType=TensorType.INT32), d.partner((), x), to=x.dtype)
