"""Times small models in LiteRT on one thread, and fits the costs of targets/xnnpack.toml to them.

Needs `ai-edge-litert` and `numpy`. Prints the cost tables of XNNPACK and of the builtin kernels.
"""

from __future__ import annotations

import itertools
import json
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

Shape = Sequence[int]
IMAGES = [(1, 2, 2, 8), (1, 8, 8, 16), (1, 14, 14, 96), (1, 56, 56, 32)]
#: As in `inseam_ops::Work`.
TRANSCENDENTAL = 8
CHEAP_UNARY = "ABS NEG SQUARE SQRT RSQRT RELU RELU6 LEAKY_RELU HARD_SWISH FLOOR CEIL ROUND"
COSTLY_UNARY = "EXP LOG SIN COS TANH LOGISTIC ELU GELU SOFTMAX LOG_SOFTMAX"
BINARY = "ADD SUB MUL DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE POW FLOOR_DIV FLOOR_MOD LESS GREATER EQUAL"


@dataclass
class Tensor:
    dtype: str
    shape: Shape
    #: Makes it a constant.
    value: Any = None
    scale: float = 1 / 256
    zero_point: int = 0

    def size(self) -> int:
        return math.prod(self.shape) * int(np.dtype(self.dtype).itemsize)


@dataclass
class Case:
    op: str
    operands: list[Tensor]
    results: list[Tensor]
    table: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    macs: int = 0
    arithmetic: int = 0

    def work(self) -> list[float]:
        selects = self.op in ("SLICE", "STRIDED_SLICE", "GATHER")
        traffic = self.results + (self.results if selects else self.operands)
        return [self.macs, self.arithmetic, sum(tensor.size() for tensor in traffic)]


def ints(*values: int | Shape) -> Tensor:
    return Tensor("int32", np.shape(values), values, scale=0)


def elementwise(dtype: str, shape: Shape) -> Iterator[Case]:
    x, count = Tensor(dtype, shape), math.prod(shape)
    for op in CHEAP_UNARY.split():
        table, options = ("LeakyRelu", {"alpha": 0.1}) if op == "LEAKY_RELU" else ("", {})
        yield Case(op, [x], [x], table, options, arithmetic=count)
    for op in COSTLY_UNARY.split():
        y = Tensor(dtype, shape, None, *{"TANH": (1 / 128, 0), "LOG_SOFTMAX": (1 / 16, 127)}.get(op, (1 / 256, -128)))
        table, options = ("Softmax", {"beta": 1.0}) if op == "SOFTMAX" else ("Gelu" if op == "GELU" else "", {})
        yield Case(op, [x], [y], table, options, arithmetic=TRANSCENDENTAL * count)
    yield Case("PRELU", [x, Tensor(dtype, shape[3:], 1)], [x], arithmetic=count)
    for op in BINARY.split():
        y = Tensor("bool", shape) if op in ("LESS", "GREATER", "EQUAL") else x
        table = op.title() if op in ("ADD", "SUB", "MUL", "DIV") else ""
        for other in (shape, (), shape[3:], (*shape[:3], 1)):
            arithmetic = count * (TRANSCENDENTAL if op == "POW" else 1)
            yield Case(op, [x, Tensor(dtype, other)], [y], table, arithmetic=arithmetic)
    yield Case("SELECT_V2", [Tensor("bool", shape), x, x], [x], arithmetic=count)
    yield Case("CAST", [x], [Tensor("int32", shape, scale=0)], arithmetic=count)
    yield Case("QUANTIZE", [x], [Tensor("int8", shape, scale=0.01)], arithmetic=count)
    if dtype == "int8":
        yield Case("DEQUANTIZE", [x], [Tensor("float32", shape)], arithmetic=count)
    for op in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"):
        for axes in ([3], [1, 2]):
            y = Tensor(dtype, [1 if axis in axes else length for axis, length in enumerate(shape)])
            yield Case(op, [x, ints(*axes)], [y], "Reducer", {"keepDims": True}, arithmetic=count)
    for op in ("ARG_MAX", "ARG_MIN"):
        y = Tensor("int32", shape[:3], scale=0)
        yield Case(op, [x, ints(3)], [y], op.title().replace("_", ""), {"outputType": 2}, arithmetic=count)


def movement(dtype: str, shape: Shape) -> Iterator[Case]:
    def image(*lengths: int) -> Tensor:
        return Tensor(dtype, lengths)

    n, h, w, c = shape
    x, half, zeros = image(*shape), image(n, h, w, c // 2), ints(0, 0, 0, 0)
    for order in ((0, 2, 1, 3), (0, 3, 1, 2), (0, 2, 3, 1)):
        yield Case("TRANSPOSE", [x, ints(*order)], [image(*(shape[axis] for axis in order))])
    for y in (half, image(n, h // 2, w, c)):
        yield Case("SLICE", [x, zeros, ints(*y.shape)], [y])
        yield Case("STRIDED_SLICE", [x, zeros, ints(*y.shape), ints(1, 1, 1, 1)], [y], "StridedSlice")
    for y in (half, image(n, h // 2, w // 2, c)):
        steps = ints(*(a // b for a, b in zip(shape, y.shape, strict=True)))
        yield Case("STRIDED_SLICE", [x, zeros, ints(*shape), steps], [y], "StridedSlice")
    yield Case("SPLIT", [Tensor("int32", (), 3, 0), x], [half, half], "Split", {"numSplits": 2})
    yield Case("SPLIT_V", [x, ints(c // 2, c // 2), ints(3)], [half, half], "SplitV", {"numSplits": 2})
    yield Case("CONCATENATION", [half, half], [x], "Concatenation", {"axis": 3})
    yield Case("PACK", [x, x], [image(2, *shape)], "Pack", {"valuesCount": 2})
    yield Case("UNPACK", [image(2, *shape)], [x, x], "Unpack", {"num": 2})
    frame, framed = ints((0, 0), (1, 1), (1, 1), (0, 0)), image(n, h + 2, w + 2, c)
    yield Case("PAD", [x, frame], [framed])
    yield Case("PADV2", [x, frame, Tensor(dtype, (), 1)], [framed])
    yield Case("MIRROR_PAD", [x, frame], [framed], "MirrorPad")
    yield Case("TILE", [x, ints(1, 2, 1, 1)], [image(n, 2 * h, w, c)])
    yield Case("BROADCAST_TO", [x, ints(2, h, w, c)], [image(2, h, w, c)])
    yield Case("REVERSE_V2", [x, ints(2)], [x])
    for axis in (1, 3):
        yield Case("GATHER", [x, ints(*range(shape[axis]))], [x], "Gather", {"axis": axis})
    yield Case("DEPTH_TO_SPACE", [x], [image(n, 2 * h, 2 * w, c // 4)], "DepthToSpace", {"blockSize": 2})
    yield Case("SPACE_TO_DEPTH", [x], [image(n, h // 2, w // 2, 4 * c)], "SpaceToDepth", {"blockSize": 2})
    for op in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
        table, y = op.title().replace("_", ""), image(n, 2 * h, 2 * w, c)
        yield Case(op, [x, ints(2 * h, 2 * w)], [y], table, arithmetic=4 * math.prod(y.shape))


def filters(dtype: str, shape: Shape) -> Iterator[Case]:
    n, h, w, c = shape
    x, count, steps = Tensor(dtype, shape), math.prod(shape), {"strideH": 1, "strideW": 1}
    bias = Tensor("int32" if dtype == "int8" else dtype, [c], 1, scale=1 / 65536)
    for k in (1, 3):
        weights = Tensor(dtype, (c, k, k, c), 1)
        yield Case("CONV_2D", [x, weights, bias], [x], "Conv2D", steps, macs=count * k * k * c)
        weights, options = Tensor(dtype, (1, k + 2, k + 2, c), 1), steps | {"depthMultiplier": 1}
        yield Case("DEPTHWISE_CONV_2D", [x, weights, bias], [x], "DepthwiseConv2D", options, count * (k + 2) ** 2)
    y = Tensor(dtype, (n, 2 * h, 2 * w, c))
    operands = [ints(*y.shape), Tensor(dtype, (c, 2, 2, c), 1), x]
    yield Case("TRANSPOSE_CONV", operands, [y], "TransposeConv", {"strideH": 2, "strideW": 2}, count * 4 * c)
    for op in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        yield Case(op, [x], [x], "Pool2D", steps | {"filterHeight": 3, "filterWidth": 3}, arithmetic=9 * count)
    for rows, depth in ((h * w, c), (1, 8 * c)):
        a = Tensor(dtype, (rows, depth))
        operands = [a, Tensor(dtype, (depth, depth), 1), Tensor(bias.dtype, [depth], 1, bias.scale)]
        yield Case("FULLY_CONNECTED", operands, [a], "FullyConnected", macs=rows * depth**2)
    a = Tensor(dtype, (h, w, c))
    yield Case("BATCH_MATMUL", [a, Tensor(dtype, (h, c, c))], [a], "BatchMatMul", macs=count * c)


def build(cases: Sequence[Case], chained: bool = False) -> bytes:
    """A model that runs the cases side by side on shared operands, or each on the result of the last."""
    model, graph, operands = schema.ModelT(), schema.SubGraphT(), dict[int, int]()
    model.version, model.subgraphs, model.buffers, model.operatorCodes = 3, [graph], [schema.BufferT()], []
    graph.tensors, graph.operators, graph.inputs, graph.outputs = [], [], [], []

    def add(tensor: Tensor, ends: list[int]) -> int:
        entry = schema.TensorT(shape=list(tensor.shape), type=getattr(schema.TensorType, tensor.dtype.upper()))
        if tensor.dtype.startswith("int") and tensor.scale:
            entry.quantization = schema.QuantizationParametersT(scale=[tensor.scale], zeroPoint=[tensor.zero_point])
        if tensor.value is None:
            ends.append(len(graph.tensors))
        else:
            entry.buffer = len(model.buffers)
            data = np.full(tensor.shape, tensor.value, tensor.dtype).tobytes()
            model.buffers.append(schema.BufferT(data=np.frombuffer(data, np.uint8)))
        graph.tensors.append(entry)
        return len(graph.tensors) - 1

    for case in cases:
        for tensor in case.operands:
            if id(tensor) not in operands:
                operands[id(tensor)] = add(tensor, graph.inputs)
        op = schema.OperatorT(len(model.operatorCodes), [operands[id(tensor)] for tensor in case.operands])
        if chained and graph.outputs:
            op.inputs[0] = graph.outputs.pop()
        op.outputs = [add(tensor, graph.outputs) for tensor in case.results]
        if case.table:
            op.builtinOptionsType = getattr(schema.BuiltinOptions, case.table + "Options")
            op.builtinOptions = getattr(schema, case.table + "OptionsT")(**case.options)
        code = getattr(schema.BuiltinOperator, case.op)
        version = 2 if case.op == "BROADCAST_TO" else 1
        model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), version=version, builtinCode=code))
        graph.operators.append(op)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def microseconds(model: bytes, delegated: bool) -> float | None:
    """The best time of a call, or None if these kernels do not take the model."""
    kernels = OpResolverType.AUTO if delegated else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    try:
        interpreter = Interpreter(model_content=model, num_threads=1, experimental_op_resolver_type=kernels)
        interpreter.allocate_tensors()
        for end in interpreter.get_input_details():
            interpreter.set_tensor(
                end["index"], np.random.default_rng(0).uniform(1, 3, end["shape"]).astype(end["dtype"])
            )
        interpreter.invoke()
    except RuntimeError:
        return None
    if delegated and interpreter._get_ops_details()[-1]["op_name"] != "DELEGATE":
        return None
    times: list[int] = []
    while len(times) < 5 or (sum(times) < 3e6 and len(times) < 100):
        start = time.perf_counter_ns()
        interpreter.invoke()
        times.append(time.perf_counter_ns() - start)
    return min(times) / 1000


def measure(cases: list[Case], delegated: bool, chained: bool = False) -> float | None:
    """What the cases add to a model each time that they recur, so that the price of the call itself drops out."""
    extra = max(1, min(24, 40_000 // int(cases[0].work()[2])))
    models = [build(cases * count, chained) for count in (1, 1 + extra)]
    if microseconds(models[0], delegated) is None:
        return None
    one, many = np.min([[microseconds(model, delegated) or math.inf for model in models] for _ in range(3)], axis=0)
    return max(float(many - one) / extra, 0.01)


def rounded(rate: float) -> float:
    """To four values in each power of ten, which is as fine as the timings repeat."""
    return float(f"{10 ** (round(4 * math.log10(rate)) / 4):.2g}")


def fit(samples: list[tuple[list[float], float]], overhead: float, bytes_per_us: float) -> tuple[str, float]:
    """The rate of an op's main kind of work that has the least relative error, given the general figures."""
    work, times = np.array([work for work, _ in samples]), np.array([spent for _, spent in samples])
    main = int(np.flatnonzero(work[0])[0])
    rest = overhead + (main != 2) * work[:, 2] / bytes_per_us
    rates = [rounded(10 ** (step / 4)) for step in range(21)]
    best = min(rates, key=lambda rate: float(np.sum(np.log((rest + work[:, main] / rate) / times) ** 2)))
    return ("macs", "arithmetic", "bytes")[main], best


def print_table(side: str, delegated: bool) -> None:
    samples: dict[tuple[str, str], list[tuple[list[float], float]]] = defaultdict(list)
    for dtype, shape, family in itertools.product(("float32", "int8"), IMAGES, (elementwise, movement, filters)):
        for case in family(dtype, shape):
            if spent := measure([case], delegated):
                samples[dtype, case.op].append((case.work(), spent))
    overhead = rounded(float(np.median([timed[0][1] for timed in samples.values()])))
    bytes_per_us = rounded(max(work[2] / spent for work, spent in samples["float32", "RELU"][-2:]))
    rates = {key: fit(timed, overhead, bytes_per_us) for key, timed in samples.items()}
    general = f"macs_per_us = {rates['float32', 'CONV_2D'][1]:g}, arithmetic_per_us = {rates['float32', 'MUL'][1]:g}"
    print(f"{side} = [\n  {{ overhead = {overhead:g}, {general}, bytes_per_us = {bytes_per_us:g} }},")
    groups: dict[tuple[str, str, float], list[str]] = defaultdict(list)
    for (dtype, op), (part, rate) in rates.items():
        groups[dtype, part, rate].append(op)
    for (dtype, part, rate), ops in sorted(groups.items()):
        types = 'types = ["narrow"], ' if dtype == "int8" else ""
        print(f"  {{ {types}{part}_per_us = {rate:g}, ops = {json.dumps(sorted(ops))} }},")
    # Between other ops, a reshape works in place.
    x = Tensor("float32", IMAGES[1])
    tanh, reshape = Case("TANH", [x], [x]), Case("RESHAPE", [x, ints(*x.shape)], [x])
    alone, paired = (measure(cases, delegated, chained=True) or 0 for cases in ([tanh], [reshape, tanh]))
    print(f'  {{ overhead = {rounded(max(paired - alone, 0.01)):g}, bytes_per_us = inf, ops = ["RESHAPE"] }},\n]')


if __name__ == "__main__":
    print_table("device", delegated=True)
    print_table("host", delegated=False)
