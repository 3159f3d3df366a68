"""Runs models in ONNX Runtime."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import onnxruntime

from ..differential.compare import Arrays

Level = onnxruntime.GraphOptimizationLevel


@contextmanager
def refusals() -> Iterator[None]:
    """The runtime's exceptions share no base but `Exception`."""
    try:
        yield
    except Exception as error:
        raise RuntimeError(str(error)) from error


class Runner:
    def __init__(self, model: bytes, level: Any = Level.ORT_DISABLE_ALL):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level, options.intra_op_num_threads, options.log_severity_level = level, 1, 4
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        self.model = model
        with refusals():
            self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)

    def __call__(self, arrays: Arrays) -> Arrays:
        feeds = {port.name: array for port, array in zip(self.session.get_inputs(), arrays, strict=True)}
        with refusals():
            return [np.asarray(output) for output in self.session.run(None, feeds)]

    def is_dynamic(self) -> bool:
        return any(not isinstance(length, int) for port in self.session.get_inputs() for length in port.shape)

    def interface(self, with_shapes: bool = True) -> dict[str, Any]:
        graph = onnx.load_from_string(self.model).graph
        ports = [(port.name, port.type.tensor_type.elem_type) for port in [*graph.input, *graph.output]]
        return {"ports": ports, "shapes": [port.shape for port in self.session.get_inputs() if with_shapes]}


def checked_and_optimised(model: bytes) -> Runner:
    with refusals():
        # The checker knows no types for ONNX Runtime's own ops, and fails on some ops that follow them.
        onnx.checker.check_model(model, full_check=b"com.microsoft" not in model)
    return Runner(model, Level.ORT_ENABLE_ALL)
