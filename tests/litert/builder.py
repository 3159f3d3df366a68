"""Writes .tflite models. Each op is run in LiteRT as it is added, which gives the shapes and values of its results."""

from dataclasses import dataclass, field, replace
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from .runtime import Arrays, Runner

DYNAMIC_LENGTHS = (1, 9, 4)
CALLS = len(DYNAMIC_LENGTHS)
SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
RESOURCE = np.dtype(object)

OPTIONS_BY_OP = {name.removesuffix("Options").upper(): name for name in vars(schema.BuiltinOptions)} | {
    **dict.fromkeys(["MAXPOOL2D", "AVERAGEPOOL2D", "L2POOL2D"], "Pool2DOptions"),
    **dict.fromkeys(
        ["SUM", "MEAN", "REDUCEMAX", "REDUCEMIN", "REDUCEPROD", "REDUCEANY", "REDUCEALL"], "ReducerOptions"
    ),
    "L2NORMALIZATION": "L2NormOptions",
}


@dataclass(frozen=True)
class Quant:
    """One scale, or one for each position along `axis`."""

    scales: tuple[float, ...]
    zero: int = 0
    axis: int = 0


@dataclass(eq=False)
class Tensor:
    """`samples` holds its value in each test call. An axis whose length differs between them is dynamic."""

    samples: Arrays
    quant: Quant | None = None
    is_constant: bool = False
    is_state: bool = False
    name: str = ""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.samples[0].shape

    @property
    def signature(self) -> list[int]:
        lengths = zip(*(sample.shape for sample in self.samples), strict=True)
        return [each[0] if len(set(each)) == 1 else -1 for each in lengths]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.samples[0].dtype


@dataclass
class Op:
    name: str
    operands: list[Tensor | None]
    results: list[Tensor]
    options: dict[str, Any]

    def reads(self) -> list[Tensor]:
        return [operand for operand in self.operands if operand]

    def evaluate(self, values: dict[Tensor, Arrays] | None = None) -> list[Arrays]:
        """The samples of each result, with `values` in place of the samples of those operands."""
        inputs = [tensor for tensor in dict.fromkeys(self.reads()) if not tensor.is_constant]
        runner = Runner(serialize(Graph(inputs, [self], self.results), signature=False))
        samples = [(values or {}).get(tensor, tensor.samples) for tensor in inputs]
        calls = [runner([each[call] for each in samples]) for call in range(CALLS)]
        return [list(result) for result in zip(*calls, strict=True)]


def constant(value: Any, dtype: Any = None, quant: Quant | None = None) -> Tensor:
    """Python's numbers become float32 and int32."""
    if dtype is None and not isinstance(value, np.ndarray | np.generic):
        dtype = {"f": np.float32, "i": np.int32, "b": np.bool_}[np.asarray(value).dtype.kind]
    return Tensor([np.array(value, dtype, order="C")] * CALLS, quant, is_constant=True)


def declared(shape: tuple[int, ...] = (), dtype: Any = np.float32, **fields: Any) -> Tensor:
    """A tensor of which only the type matters."""
    return Tensor([np.zeros(shape, dtype)] * CALLS, **fields)


@dataclass
class Graph:
    inputs: list[Tensor] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def random(self, shape: tuple[int, ...], dtype: Any = np.float32, low: float = -2, high: float = 2) -> np.ndarray:
        if np.dtype(dtype).kind == "f":
            return np.asarray(self.rng.uniform(low, high, shape), dtype)
        if np.dtype(dtype).kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        return np.asarray(self.rng.integers(int(low), int(high), shape, endpoint=True), dtype)

    def input(
        self, shape: tuple[int, ...], dtype: Any = np.float32, low: float = -2, high: float = 2, **fields: Any
    ) -> Tensor:
        """A length of -1 is dynamic."""
        shapes = [tuple(length if size == -1 else size for size in shape) for length in DYNAMIC_LENGTHS]
        self.inputs.append(Tensor([self.random(each, dtype, low, high) for each in shapes], **fields))
        return self.inputs[-1]

    def weights(self, *shape: int) -> Tensor:
        return constant(self.random(shape, low=-0.5, high=0.5))

    def declare(self, name: str, operands: list[Any], results: list[Tensor], **options: Any) -> list[Tensor]:
        """Adds an op without running it. Operands that are not tensors become constants."""
        tensors = [x if x is None or isinstance(x, Tensor) else constant(x) for x in operands]
        self.ops.append(Op(name, tensors, results, options))
        return results

    def run(self, name: str, operands: list[Any], like: list[Tensor], **options: Any) -> list[Tensor]:
        """Adds an op whose results have the element types of `like`."""
        results = self.declare(name, operands, [declared((), x.dtype, quant=x.quant) for x in like], **options)
        for result, samples in zip(results, self.ops[-1].evaluate(), strict=True):
            result.samples = samples
        return results

    def op(self, name: str, *operands: Any, to: Any = None, quant: Quant | None = None, **options: Any) -> Tensor:
        """Adds an op with one result, which has the element type of the first operand unless `to` or `quant` differ."""
        like = declared((), to, quant=quant) if to else replace(operands[0], quant=quant or operands[0].quant)
        return self.run(name, list(operands), [like], **options)[0]

    def returning(self, *outputs: Tensor) -> "Graph":
        self.outputs = list(outputs)
        return self

    def calls(self) -> list[Arrays]:
        return [[tensor.samples[call] for tensor in self.inputs] for call in range(CALLS)]

    def tensors(self) -> list[Tensor]:
        touched = [tensor for op in self.ops for tensor in op.reads() + op.results]
        return list(dict.fromkeys(self.inputs + touched + self.outputs))


def table(name: str, /, **fields: Any) -> Any:
    made = getattr(schema, name + "T")()
    assert fields.keys() <= vars(made).keys(), f"{name} lacks one of {list(fields)}"
    vars(made).update(fields)
    return made


def tensor_table(tensor: Tensor, name: str, buffers: list[Any]) -> Any:
    kind = "RESOURCE" if tensor.dtype == RESOURCE else tensor.dtype.name.upper()
    made = table("Tensor", name=name, shape=list(tensor.shape), type=getattr(schema.TensorType, kind), hasRank=True)
    made.isVariable = tensor.is_state
    if -1 in tensor.signature:
        made.shapeSignature = tensor.signature
    if quant := tensor.quant:
        zeros = [quant.zero] * len(quant.scales)
        made.quantization = table(
            "QuantizationParameters", scale=list(quant.scales), zeroPoint=zeros, quantizedDimension=quant.axis
        )
    if tensor.is_constant:
        made.buffer = len(buffers)
        buffers.append(table("Buffer", data=np.frombuffer(tensor.samples[0].tobytes(), np.uint8)))
    return made


def op_table(op: Op, positions: dict[Tensor, int], codes: dict[str, int]) -> Any:
    made = table("Operator", opcodeIndex=codes.setdefault(op.name, len(codes)))
    made.inputs = [positions[operand] if operand else -1 for operand in op.operands]
    made.outputs = [positions[result] for result in op.results]
    if op.options:
        options = OPTIONS_BY_OP[op.name.replace("_", "")]
        made.builtinOptionsType = getattr(schema.BuiltinOptions, options)
        made.builtinOptions = table(options, **op.options)
    return made


def code_table(name: str) -> Any:
    code, version = getattr(schema.BuiltinOperator, name), 2 if name == "BROADCAST_TO" else 1
    return table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127), version=version)


def serialize(*graphs: Graph, signature: bool = True) -> bytes:
    """The first graph is the main one. Tensors without a name are called t0, t1 and so on, inputs first."""
    model = table("Model", version=3, buffers=[table("Buffer")], subgraphs=[])
    codes: dict[str, int] = {}
    for graph in graphs:
        positions = {tensor: position for position, tensor in enumerate(graph.tensors())}
        subgraph = table(
            "SubGraph",
            tensors=[tensor_table(tensor, tensor.name or f"t{at}", model.buffers) for tensor, at in positions.items()],
            operators=[op_table(op, positions, codes) for op in graph.ops],
            inputs=[positions[tensor] for tensor in graph.inputs],
            outputs=[positions[tensor] for tensor in graph.outputs],
        )
        model.subgraphs.append(subgraph)
    model.operatorCodes = [code_table(name) for name in codes]
    if signature:
        ports = {
            side: [
                table("TensorMap", name=f"{side}_{position}", tensorIndex=index)
                for position, index in enumerate(getattr(model.subgraphs[0], side))
            ]
            for side in ("inputs", "outputs")
        }
        model.signatureDefs = [table("SignatureDef", signatureKey="main", **ports)]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
