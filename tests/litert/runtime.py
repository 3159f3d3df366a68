"""Runs models in LiteRT."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from ..differential.compare import Arrays, unsaturated

OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


class Runner:
    """A loaded model, which keeps its state from call to call."""

    def __init__(self, model: bytes, kernels: OpResolverType = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES):
        self.interpreter = Interpreter(model_content=model, experimental_op_resolver_type=kernels, num_threads=1)
        # Some kernels rename their results while they are prepared.
        ends = self.interpreter.get_input_details() + self.interpreter.get_output_details()
        self.names = {port["index"]: port["name"] for port in ends}
        self.interpreter.allocate_tensors()
        self.inputs = self.interpreter.get_input_details()
        self.outputs = self.interpreter.get_output_details()

    def __call__(self, arrays: Arrays) -> Arrays:
        for port, array in zip(self.inputs, arrays, strict=True):
            if tuple(port["shape"]) != array.shape:
                self.interpreter.resize_tensor_input(port["index"], array.shape, strict=True)
                self.interpreter.allocate_tensors()
                port["shape"] = array.shape
        for port, array in zip(self.inputs, arrays, strict=True):
            self.interpreter.set_tensor(port["index"], array)
        self.interpreter.invoke()
        return [unsaturated(np.asarray(self.interpreter.get_tensor(port["index"]))) for port in self.outputs]

    def is_dynamic(self) -> bool:
        return any(-1 in port["shape_signature"] for port in self.inputs)

    def interface(self, with_shapes: bool = True) -> dict[str, Any]:
        def ports(details: list[dict[str, Any]]) -> list[Any]:
            shapes = [port["shape_signature"].tolist() for port in details if with_shapes]
            return [*((self.names[port["index"]], port["dtype"], port["quantization"]) for port in details), shapes]

        signatures = self.interpreter.get_signature_list()
        return {"inputs": ports(self.inputs), "outputs": ports(self.outputs), "signatures": signatures}


def with_xnnpack(model: bytes) -> Runner:
    return Runner(model, OpResolverType.AUTO)


def op_names(model: bytes) -> list[str]:
    """Those of the main graph, in order."""
    root = schema.Model.GetRootAs(model)
    main = root.Subgraphs(0)
    codes = [root.OperatorCodes(main.Operators(at).OpcodeIndex()) for at in range(main.OperatorsLength())]
    return [OP_NAMES[max(code.BuiltinCode(), code.DeprecatedBuiltinCode())] for code in codes]
