"""Writes ONNX models. An attribute may be a graph, which reads outer tensors without listing them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..differential import graph
from ..differential.graph import Tensor, constant, declared
from .runtime import Runner

MICROSOFT = "com.microsoft"
# For a result whose type the runtime is to work out.
UNTYPED = np.dtype(object)


def longs(values: Any) -> Tensor:
    return constant(values, np.int64)


def cast(g: graph.Graph, x: Tensor, dtype: Any) -> Tensor:
    return g.run("Cast", [x], [declared((), dtype)], to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))[0]


@dataclass
class Graph(graph.Graph):
    opset: int = 13

    def serialized(self, *bodies: graph.Graph) -> bytes:
        opsets = [helper.make_opsetid("", self.opset)]
        version = helper.find_min_ir_version_for(opsets)
        opsets += [helper.make_opsetid(MICROSOFT, 1)] * any(MICROSOFT in name for name in self.op_names())
        return bytes(helper.make_model(proto(self, {}), opset_imports=opsets, ir_version=version).SerializeToString())

    def load(self, model: bytes) -> Runner:
        return Runner(model)


def port(tensor: Tensor, name: str, is_input: bool) -> onnx.ValueInfoProto:
    """Dynamic axes of inputs have one name if they have the same length in every call."""
    if tensor.is_pending and tensor.dtype == UNTYPED:
        return onnx.ValueInfoProto(name=name)
    lengths = zip(*(sample.shape for sample in tensor.samples), strict=True)
    shape = [each[0] if len(set(each)) == 1 else "_".join(map(str, ["n", *each])) for each in lengths]
    known = None if tensor.is_pending else [length if is_input else None for length in shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(tensor.dtype), known)


def proto(g: graph.Graph, names: dict[Tensor, str]) -> onnx.GraphProto:
    """Tensors without a name are called t0, t1 and so on, inputs first."""
    own = [tensor for tensor in g.tensors() if tensor not in names]
    for tensor in own:
        names[tensor] = tensor.name or f"t{len(names)}"

    def attribute(value: Any) -> Any:
        if isinstance(value, graph.Graph):
            return proto(value, dict(names))
        return numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value

    nodes = [
        helper.make_node(
            op.name.rpartition(".")[2],
            [names[x] if x else "" for x in op.operands],
            [names[x] for x in op.results],
            domain=op.name.rpartition(".")[0] or None,
            **{key: attribute(value) for key, value in op.options.items()},
        )
        for op in g.ops
    ]
    inputs, outputs = ([port(x, names[x], ports is g.inputs) for x in ports] for ports in (g.inputs, g.outputs))
    weights = [numpy_helper.from_array(x.samples[0], names[x]) for x in own if x.is_constant]
    return helper.make_graph(nodes, "graph", inputs, outputs, weights)
