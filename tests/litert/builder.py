"""Writes .tflite models."""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ..differential import graph
from ..differential.graph import Op, Tensor
from .runtime import Runner

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
CUSTOM = "custom."
RESOURCE = np.dtype(object)

OPTIONS_BY_OP = {name.removesuffix("Options").upper(): name for name in vars(schema.BuiltinOptions)} | {
    **dict.fromkeys(["MAXPOOL2D", "AVERAGEPOOL2D", "L2POOL2D"], "Pool2DOptions"),
    **dict.fromkeys(
        ["SUM", "MEAN", "REDUCEMAX", "REDUCEMIN", "REDUCEPROD", "REDUCEANY", "REDUCEALL"], "ReducerOptions"
    ),
    "L2NORMALIZATION": "L2NormOptions",
    "UNIDIRECTIONALSEQUENCERNN": "SequenceRNNOptions",
    "CONV3DTRANSPOSE": "Conv3DOptions",
}


class Graph(graph.Graph):
    def serialized(self, *bodies: graph.Graph) -> bytes:
        return serialize(self, *bodies)

    def load(self, model: bytes) -> Runner:
        return Runner(model)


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
    if tensor.is_sparse:
        axes = [table("DimensionMetadata", denseSize=length) for length in tensor.shape]
        made.sparsity = table("SparsityParameters", traversalOrder=list(range(tensor.rank)), dimMetadata=axes)
    if tensor.is_constant:
        made.buffer = len(buffers)
        buffers.append(table("Buffer", data=np.frombuffer(tensor.samples[0].tobytes(), np.uint8)))
    return made


def op_table(op: Op, positions: dict[Tensor, int], codes: dict[str, int], graphs: list[graph.Graph]) -> Any:
    """An option may be a graph, which joins `graphs`."""
    made = table("Operator", opcodeIndex=codes.setdefault(op.name, len(codes)))
    made.inputs = [positions[operand] if operand else -1 for operand in op.operands]
    made.outputs = [positions[result] for result in op.results]
    fields = dict(op.options)
    for key, value in op.options.items():
        if isinstance(value, graph.Graph):
            fields[key] = len(graphs)
            graphs.append(value)
    if op.name.startswith(CUSTOM):
        made.customOptions = np.frombuffer(fields["options"], np.uint8)
    elif op.name == "STABLEHLO_COMPOSITE":
        made.builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
        made.builtinOptions2 = table("StableHLOCompositeOptions", **fields)
    elif fields:
        options = OPTIONS_BY_OP[op.name.replace("_", "")]
        made.builtinOptionsType = getattr(schema.BuiltinOptions, options)
        made.builtinOptions = table(options, **fields)
    return made


def code_table(name: str) -> Any:
    if name.startswith(CUSTOM):
        code = schema.BuiltinOperator.CUSTOM
        return table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code, customCode=name.removeprefix(CUSTOM))
    code, version = getattr(schema.BuiltinOperator, name), 2 if name == "BROADCAST_TO" else 1
    return table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127), version=version)


def serialize(*graphs: graph.Graph) -> bytes:
    """The first graph is the main one. Tensors without a name are called t0, t1 and so on, inputs first."""
    model = table("Model", version=3, buffers=[table("Buffer")], subgraphs=[])
    codes: dict[str, int] = {}
    pending = list(graphs)
    for each in pending:
        positions = {tensor: position for position, tensor in enumerate(each.tensors())}
        subgraph = table(
            "SubGraph",
            tensors=[tensor_table(tensor, tensor.name or f"t{at}", model.buffers) for tensor, at in positions.items()],
            operators=[op_table(op, positions, codes, pending) for op in each.ops],
            inputs=[positions[tensor] for tensor in each.inputs],
            outputs=[positions[tensor] for tensor in each.outputs],
        )
        model.subgraphs.append(subgraph)
    model.operatorCodes = [code_table(name) for name in codes]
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
