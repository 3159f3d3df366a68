"""Ops that few models have."""

import math
import struct
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType, TensorType
from flatbuffers import flexbuffers

from ...differential.draft import Draft, kind, require, step
from ...differential.graph import Tensor, constant, declared
from .arithmetic import pair
from .movement import SOME_AXES, positions

TANH = ActivationFunctionType.TANH


@step("fi", weight=6)
def elementwise(d: Draft, x: Tensor) -> Tensor:
    own = {"f": ["ATAN2"], "i": ["STABLEHLO_AND"]}[kind(x)]
    name = d.choice([*own, "STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM"])
    require(x.rank and -1 not in x.signature and 0 not in x.shape)
    return d.op(name, x, d.partner(x.shape, x))


@step("i", weight=8, ranks=range(1, 5))
def bits(d: Draft, x: Tensor) -> Tensor:
    name = d.one_of("BITWISE_XOR", "RIGHT_SHIFT", "STABLEHLO_SHIFT_LEFT", "BITCAST")
    if name == "BITCAST":
        return d.op(name, d.op(name, x, to=np.uint16), to=np.int32)
    require(-1 not in x.signature)
    return d.op(name, *(pair(d, x) if name == "BITWISE_XOR" else [x, d.graph.random(x.shape, np.int32, 0, 4)]))


@step("fi", weight=2, ranks=range(1, 5))
def dilation(d: Draft, x: Tensor) -> Tensor:
    require(0 not in x.shape)
    return d.op("DILATE", x, [d.one_of(1, 1, 2, 3) for _ in x.shape], d.constant((), x))


@step("f", weight=3)
def steps(d: Draft, x: Tensor) -> Tensor:
    if d.chance(0.5):
        return d.op("BUCKETIZE", x, to=np.int32, boundaries=sorted(d.sample([-1, 0, 0.3, 0.5, 2], d.randint(1, 4))))
    return d.op("FAKE_QUANT", x, min=d.one_of(-1, 0, -2.3), max=d.one_of(1, 6), numBits=d.one_of(8, 8, 4))


@step("f", weight=3, ranks=[4])
def local_norm(d: Draft, x: Tensor) -> Tensor:
    return d.op("LOCAL_RESPONSE_NORMALIZATION", x, radius=d.randint(0, 3), bias=1, alpha=0.3, beta=d.one_of(0.5, 0.75))


@step(weight=3, ranks=SOME_AXES)
def about_shapes(d: Draft, x: Tensor) -> Tensor:
    if d.chance(0.4):
        return d.op("RANGE", constant(d.randint(-2, 0)), d.op("RANK", x, to=np.int32), d.randint(1, 2))
    shape = d.op("SHAPE", x, to=np.int32, outType=TensorType.INT32)
    return d.op("BROADCAST_TO", x, d.op("BROADCAST_ARGS", shape, d.broadcastable(x.shape) or (1,)))


@step("fiq", weight=3, ranks=range(1, 5))
def diagonal(d: Draft, x: Tensor) -> Tensor:
    require(-1 not in x.signature)
    if x.rank > 1 and d.chance(0.5):
        return d.op("MATRIX_SET_DIAG", x, d.partner((*x.shape[:-2], min(x.shape[-2:])), x))
    return d.op("MATRIX_DIAG", x)


@step("fi", weight=4, ranks=range(2, 5))
def rows(d: Draft, x: Tensor) -> Tensor:
    require(-1 not in x.signature)
    if d.chance(0.5):
        ids = d.graph.input((d.randint(1, 4),), np.int32, 0, x.shape[0] - 1)
        return d.op("EMBEDDING_LOOKUP", ids, d.one_of(x, d.constant(x.shape, x)), to=x.dtype)
    return d.op("REVERSE_SEQUENCE", x, positions(d, x.shape[:1], x.shape[1] + 1), seqDim=1, batchDim=0)


@step("fi", weight=5, ranks=range(1, 5))
def segments(d: Draft, x: Tensor) -> Tensor:
    require(-1 not in x.signature and 0 not in x.shape)
    name, count = d.one_of("SUM", "PROD", "MAX", "MIN", None), d.randint(1, 2)
    ids = d.graph.random(x.shape[:1], np.int32, -1 if name else 0, count - 1)
    return d.op(f"UNSORTED_SEGMENT_{name}", x, ids, count) if name else d.op("SEGMENT_SUM", x, np.sort(ids))


@step("fib", weight=4, ranks=SOME_AXES)
def sets(d: Draft, x: Tensor) -> Tensor:
    if d.chance(0.4):
        return d.op("WHERE", x, to=np.int64)
    flat = d.op("RESHAPE", x, [-1])
    if d.chance(0.5):
        return d.choice(d.graph.run("UNIQUE", [flat], [x, constant(0)], idxOutType=TensorType.INT32))
    require(-1 not in x.signature)
    size = 2 * flat.shape[0]
    places = sorted(d.sample(range(size), flat.shape[0]))
    return d.op("SPARSE_TO_DENSE", constant(places, np.int32), [size], flat, d.partner((), x), to=x.dtype)


@step("f", weight=3, ranks=range(2, 5))
def spectrum(d: Draft, x: Tensor) -> Tensor:
    require(0 not in x.shape)
    lengths = [1 if x.shape[-2] == 1 else d.one_of(2, 4), d.one_of(4, 8)]
    return d.op(d.one_of("REAL", "IMAG", "COMPLEX_ABS"), d.op("RFFT2D", x, lengths, to=np.complex64), to=np.float32)


@step("f", weight=3, ranks=[4])
def transposed_with_bias(d: Draft, x: Tensor) -> Tensor:
    weights, options = d.graph.weights(2, 2, 2, x.shape[3]), struct.pack("<3i", d.randint(1, 2), 2, 2)
    return d.op("custom.Convolution2DTransposeBias", x, weights, d.graph.weights(2), options=options)


@step("f", weight=2)
def suppression(d: Draft, x: Tensor) -> Tensor:
    # With tied scores, the order of the boxes is not defined.
    scores, count = d.graph.input((6,), low=0.1), constant(0)
    operands = [d.partner((6, 4), x), scores, 3, 0.5, 0.3]
    if d.chance(0.5):
        return d.graph.run("NON_MAX_SUPPRESSION_V4", operands, [count, count])[0]
    return d.graph.run("NON_MAX_SUPPRESSION_V5", [*operands, d.one_of(0.0, 0.5)], [count, x, count])[1]


@step("f")
def detection(d: Draft, x: Tensor) -> Tensor:
    options: dict[str, Any] = {"max_detections": 2, "max_classes_per_detection": 1, "num_classes": 2}
    options |= {"nms_score_threshold": 0.0, "nms_iou_threshold": 0.9, **{f"{axis}_scale": 8.0 for axis in "yxhw"}}
    anchors = d.graph.random((6, 4), np.float32, 0.2, 1)
    operands = [d.graph.input((1, 6, 4)), d.graph.input((1, 6, 3), low=0.1), anchors]
    name = "custom.TFLite_Detection_PostProcess"
    return d.graph.run(name, operands, [x] * 4, options=bytes(flexbuffers.Dumps(options)))[0]


def state(*shape: int) -> Tensor:
    return declared(shape, is_state=True)


def lstm_weights(d: Draft, depth: int, cells: int) -> list[Tensor | None]:
    """Without peepholes and a projection, and sometimes without an input gate."""
    first = d.one_of(0, 0, 1)

    def gates(*shape: int) -> list[Tensor | None]:
        return [d.graph.weights(cells, *shape) if gate >= first else None for gate in range(4)]

    return [*gates(depth), *gates(cells), None, None, None, *gates(), None, None]


@step("f", weight=12, ranks=[2, 3])
def recurrent(d: Draft, x: Tensor) -> Tensor:
    require(-1 not in x.signature and math.prod(x.shape))
    cells, depth, is_time_major = d.randint(1, 3), x.shape[-1], d.chance(0.5)
    batch = x.shape[x.rank == 3 and is_time_major]
    options: dict[str, Any] = {"fusedActivationFunction": TANH} | ({"timeMajor": is_time_major} if x.rank == 3 else {})
    family, passes = d.one_of("RNN", "LSTM"), 2 if x.rank == 3 and d.chance(0.4) else 1
    operands: list[Tensor | None] = [x]
    for _ in range(passes):
        plain = [d.graph.weights(cells, depth), d.graph.weights(cells, cells), d.graph.weights(cells)]
        operands += [*plain, state(batch, cells)] if family == "RNN" else lstm_weights(d, depth, cells)
    if family == "LSTM":
        operands += [state(batch, cells) for _ in range(2 * passes)]
    operands += [None] * {("RNN", 2): 3, ("LSTM", 2): 9}.get((family, passes), 0)
    prefix = "" if x.rank == 2 else ["UNIDIRECTIONAL_SEQUENCE_", "BIDIRECTIONAL_SEQUENCE_"][passes - 1]
    return d.choice(d.graph.run(prefix + family, operands, [x] * passes, **options))


@step("f", weight=3, ranks=[2])
def filter_bank(d: Draft, x: Tensor) -> Tensor:
    require(-1 not in x.signature and math.prod(x.shape))
    rank, units, memory = (d.randint(1, 3) for _ in range(3))
    weights = [d.graph.weights(rank * units, x.shape[1]), d.graph.weights(rank * units, memory), d.graph.weights(units)]
    memories = state(x.shape[0], rank * units * memory)
    return d.op("SVDF", x, *weights, memories, rank=rank, fusedActivationFunction=d.activation())
