"""The interpreter beside the runtimes on one thread, and beside itself on two."""

import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

from .architectures import IMAGE_MODELS, encoder
from .bench import Bench, Result, Table
from .measure import Command, least_cost
from .onnx_net import OnnxNet
from .tflite_net import TfliteNet


def runtime_call(model: Path) -> Callable[[], object]:
    if model.suffix == ".tflite":
        interpreter = Interpreter(str(model), num_threads=1)
        interpreter.allocate_tensors()
        (port,) = interpreter.get_input_details()
        interpreter.set_tensor(port["index"], np.ones(port["shape"], port["dtype"]))
        return lambda: interpreter.invoke()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    inputs = {port.name: np.ones(port.shape, np.float32) for port in session.get_inputs()}
    return lambda: session.run(None, inputs)


def seconds_per_call(bench: Bench, model: Path, threads: int, calls: int) -> float:
    """The difference between a long run and a short one leaves out the loading."""
    command: Command = [bench.inseam, "run", model, f"--threads={threads}"]
    once, often = (least_cost([*command, f"--repeat={count}"], patience=1).seconds for count in (1, calls + 1))
    return (often - once) / calls


def measure(bench: Bench) -> Result:
    result = Result(Table(["Model", "Runtime", "inseam", "Ratio", "Two threads over one"]))
    cases = [(each, "", net()) for net in (TfliteNet, OnnxNet) for each in [*IMAGE_MODELS, encoder]]
    cases += [(each, "_int8", TfliteNet(is_quantized=True)) for each in IMAGE_MODELS]
    for architecture, suffix, net in cases:
        model = bench.made(architecture.__name__ + suffix, net, architecture)
        peer = min(timeit.repeat(runtime_call(model), number=1, repeat=20))
        one, two = (seconds_per_call(bench, model, threads, round(0.4 / peer) + 2) for threads in (1, 2))
        cells = [f"{peer * 1e3:.1f} ms", f"{one * 1e3:.1f} ms", f"{one / peer:.2f}", f"{one / two:.2f}"]
        result.table.add(model.name, *cells)
    return result
