"""Small models, each with something that accelerators refuse. A model is a list of graphs, the main one first."""

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType

from ..differential.graph import Quant, Tensor, constant, declared
from .builder import RESOURCE, SAME, Graph

Model = list[Graph]


def dense(g: Graph, x: Tensor, units: int) -> Tensor:
    return g.op("FULLY_CONNECTED", x, g.weights(units, x.shape[-1]), g.weights(units), keepNumDims=True)


def convolution(g: Graph, x: Tensor, channels: int) -> Tensor:
    weights = g.weights(channels, 3, 3, x.shape[-1])
    return g.op("CONV_2D", x, weights, g.weights(channels), padding=SAME, strideH=1, strideW=1)


def channel_shuffle(is_bounded: bool = True) -> Model:
    g = Graph()
    features = convolution(g, g.input((1, 4, 5, 3)), 6)
    # Unbounded, the last convolution overflows on the GPU for inputs near the end of float16.
    groups = g.op("RESHAPE", g.op("RELU6", features) if is_bounded else features, [1, 4, 5, 2, 3])
    shuffled = g.op("RESHAPE", g.op("TRANSPOSE", groups, [0, 1, 2, 4, 3]), [1, 4, 5, 6])
    return [g.returning(convolution(g, shuffled, 4))]


def window_partition() -> Model:
    g = Graph()
    tiles = g.op("RESHAPE", g.input((2, 4, 6, 5)), [2, 2, 2, 2, 3, 5])
    windows = g.op("RESHAPE", g.op("TRANSPOSE", tiles, [0, 1, 3, 2, 4, 5]), [8, 6, 5])
    return [g.returning(dense(g, windows, 4))]


def packed_attention() -> Model:
    g = Graph()
    packed = g.op("RESHAPE", dense(g, g.input((1, 6, 8)), 24), [1, 6, 3, 2, 4])
    packed = g.op("TRANSPOSE", packed, [2, 0, 3, 1, 4])
    query, key, value = g.run("UNPACK", [packed], [packed] * 3, num=3, axis=0)
    scores = g.op("SOFTMAX", g.op("MUL", g.op("BATCH_MATMUL", query, key, adjY=True), 0.5), beta=1.0)
    return [g.returning(g.op("BATCH_MATMUL", scores, value, adjY=False))]


def int64_indices() -> Model:
    g = Graph()
    best = g.op("ARG_MAX", g.input((3, 8)), 1, to=np.int64, outputType=4)
    rows = g.op("GATHER", g.weights(10, 4), g.op("ADD", best, np.int64(2)), axis=0)
    return [g.returning(g.op("TANH", rows))]


def gather_nd() -> Model:
    g = Graph()
    table, positions = g.input((4, 5, 3)), g.input((6, 2), np.int32, 0, 3)
    return [g.returning(g.op("RELU", g.op("GATHER_ND", table, positions)))]


def shrinking_slices() -> Model:
    g = Graph()
    x = g.input((2, 5, 6))
    last = g.op("STRIDED_SLICE", x, [0, -1, 0], [0, 0, 0], [1, 1, 2], beginMask=5, endMask=5, shrinkAxisMask=2)
    first = g.op("STRIDED_SLICE", x, [1, 0, 1], [2, 1, 4], [1, 1, 1], shrinkAxisMask=3)
    return [g.returning(g.op("MUL", last, first))]


def float_island() -> Model:
    g = Graph()
    x = g.input((1, 4, 4, 3), np.int8, -128, 127, quant=Quant((0.031,), -7))
    island = g.op("ELU", g.op("DEQUANTIZE", g.op("RELU6", x), to=np.float32))
    island = g.op("SIN", island)
    return [g.returning(g.op("QUANTIZE", island, to=np.int8, quant=Quant((0.0083,), 3)))]


def counted_loop() -> Model:
    g, condition, body = Graph(), Graph(), Graph()
    count, _ = condition.input((), np.int32), condition.input((1, 4))
    condition.returning(condition.op("LESS", count, 3, to=np.bool_))
    count, carried = body.input((), np.int32), body.input((1, 4))
    body.returning(body.op("ADD", count, 1), body.op("TANH", dense(body, carried, 4)))
    results = [declared((), np.int32), declared((1, 4))]
    g.declare("WHILE", [0, g.input((1, 4))], results, condSubgraphIndex=1, bodySubgraphIndex=2)
    return [g.returning(results[1]), condition, body]


def branch() -> Model:
    g, then, otherwise = Graph(), Graph(), Graph()
    then.returning(then.op("TANH", then.input((1, 4))))
    otherwise.returning(otherwise.op("MUL", otherwise.input((1, 4)), 3.0))
    x, switch = g.input((1, 4)), g.input((1,))
    switch.samples = [np.array([value], np.float32) for value in (1, -1, 2)]
    operands = [g.op("GREATER", switch, 0.0, to=np.bool_), x]
    (chosen,) = g.declare("IF", operands, [declared((1, 4))], thenSubgraphIndex=1, elseSubgraphIndex=2)
    return [g.returning(dense(g, chosen, 3)), then, otherwise]


def running_total() -> Model:
    def handle(graph: Graph) -> Tensor:
        return graph.declare("VAR_HANDLE", [], [declared((), RESOURCE)], container="", sharedName="total")[0]

    g, start = Graph(), Graph()
    start.declare("ASSIGN_VARIABLE", [handle(start), np.zeros((1, 4), np.float32)], [])
    g.declare("CALL_ONCE", [], [], initSubgraphIndex=1)
    variable, x = handle(g), g.input((1, 4))
    total = g.op("ADD", g.declare("READ_VARIABLE", [variable], [declared((1, 4))])[0], dense(g, x, 4))
    g.declare("ASSIGN_VARIABLE", [variable, total], [])
    return [g.returning(g.op("TANH", total)), start]


def fused_lstm() -> Model:
    g, cells, absent = Graph(), 4, [None]
    weights = [g.weights(cells, width) for width in (5, cells) for _ in range(4)]
    biases = [g.weights(cells) for _ in range(4)]
    state = [declared((1, cells), is_state=True) for _ in range(2)]
    operands = [g.input((1, 3, 5)), *weights, *absent * 3, *biases, *absent * 2, *state, *absent * 4]
    tanh = ActivationFunctionType.TANH
    (sequence,) = g.declare(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", operands, [declared((1, 3, cells))], fusedActivationFunction=tanh, cellClip=10
    )
    return [g.returning(dense(g, sequence, 2))]


def dynamic_batch() -> Model:
    g = Graph()
    features = convolution(g, g.input((-1, 3, 3, 2), name="image"), 4)
    batch = g.op("STRIDED_SLICE", g.op("SHAPE", features, to=np.int32, outType=2), [0], [1], [1], shrinkAxisMask=1)
    flat = g.op("RESHAPE", features, g.op("PACK", batch, constant(36), valuesCount=2))
    return [g.returning(dense(g, flat, 5))]


def classifier() -> Model:
    g = Graph()
    features = g.op("RELU", convolution(g, g.input((1, 6, 6, 8), name="image"), 16))
    features.name = "features"
    hidden = g.op("TANH", dense(g, g.op("MEAN", features, [1, 2], keepDims=False), 64))
    return [g.returning(dense(g, hidden, 20))]


STATEFUL = [running_total, fused_lstm]
STATIC = [
    channel_shuffle,
    window_partition,
    packed_attention,
    int64_indices,
    gather_nd,
    shrinking_slices,
    float_island,
    counted_loop,
    branch,
    classifier,
    *STATEFUL,
]
