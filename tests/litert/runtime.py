"""Runs models in LiteRT, and compares what they give."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

Arrays = list[np.ndarray]

OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


class Runner:
    """A loaded model, which keeps its state from call to call."""

    def __init__(self, model: bytes, kernels: OpResolverType = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES):
        self.interpreter = Interpreter(model_content=model, experimental_op_resolver_type=kernels, num_threads=1)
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
        return [np.asarray(self.interpreter.get_tensor(port["index"])) for port in self.outputs]


def with_xnnpack(model: bytes) -> Runner:
    return Runner(model, OpResolverType.AUTO)


def op_names(model: bytes) -> list[str]:
    """Those of the main graph, in order."""
    root = schema.Model.GetRootAs(model)
    main = root.Subgraphs(0)
    codes = [root.OperatorCodes(main.Operators(at).OpcodeIndex()) for at in range(main.OperatorsLength())]
    return [OP_NAMES[max(code.BuiltinCode(), code.DeprecatedBuiltinCode())] for code in codes]


def interface(runner: Runner, with_shapes: bool = True) -> dict[str, Any]:
    """All that a caller relies on."""

    def ports(details: list[dict[str, Any]]) -> list[Any]:
        shapes = [port["shape_signature"].tolist() for port in details if with_shapes]
        return [*((port["name"], port["dtype"], port["quantization"]) for port in details), shapes]

    signatures = runner.interpreter.get_signature_list()
    return {"inputs": ports(runner.inputs), "outputs": ports(runner.outputs), "signatures": signatures}


def distance(expected: np.ndarray, actual: np.ndarray) -> float:
    """The largest difference between two elements. One NaN equals another."""
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        return np.inf
    differs = (expected != actual) & ((expected == expected) | (actual == actual))
    gaps = np.abs(expected[differs].astype(np.longdouble) - actual[differs])
    return float(np.nan_to_num(gaps.astype(float), nan=np.inf, posinf=np.inf).max(initial=0))


def allowance(expected: np.ndarray, share: float = 1e-4) -> float:
    """What rounding may change: a share of the peak of floats, and one step of the types that are quantized."""
    if expected.dtype.kind == "f":
        return share * float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return float(expected.dtype in (np.int8, np.uint8, np.int16))


def assert_close(expected: Arrays, actual: Arrays, share: float = 1e-4) -> None:
    for position, (want, got) in enumerate(zip(expected, actual, strict=True)):
        assert distance(want, got) <= allowance(want, share), f"output {position} is\n{got}\nand should be\n{want}"
