"""ONNX Runtime's QNN provider, which compiles for a Hexagon NPU on any machine but cannot run the result."""

from dataclasses import replace
from functools import cache
from typing import Any

import onnxruntime

from ..differential import graph
from ..differential.compare import Arrays
from ..differential.device import Device
from .builder import Graph
from .generator import random_graph
from .generator.quantized import quantized_graph
from .runtime import refusals
from .trials import ONNX


@cache
def provider() -> tuple[list[Any], dict[str, str]]:
    import onnxruntime_qnn as plugin

    onnxruntime.register_execution_provider_library(plugin.EP_NAME, plugin.get_library_path())
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == plugin.EP_NAME]
    return devices, {"backend_path": plugin.get_qnn_htp_path(), "enable_htp_fp16_precision": "1", "soc_model": "57"}


def qnn_session(model: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_provider_for_devices(*provider())
    with refusals():
        return onnxruntime.InferenceSession(model, options, enable_fallback=False)


def in_qnn(model: bytes, _: list[Arrays]) -> list[Arrays]:
    qnn_session(model)
    return []


def require_qnn() -> None:
    g = Graph()
    groups = qnn_session(g.returning(g.op("Tanh", g.input((1, 4)))).serialized()).get_provider_graph_assignment_info()
    if any(group.ep_name == "CPUExecutionProvider" for group in groups):
        raise RuntimeError("the provider takes no op")


def float_or_quantized_graph(seed: int) -> graph.Graph:
    return quantized_graph(seed) if seed % 4 < 2 else random_graph(seed)


QNN = Device("ort-qnn", replace(ONNX, random_graph=float_or_quantized_graph), in_qnn, require_qnn)
