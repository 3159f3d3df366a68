"""The interpreter beside the runtimes on one thread, and beside itself on two."""

import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

from .architectures import IMAGE_MODELS, encoder
from .bench import Bench, Result, Table
from .measure import Command, cost
from .onnx_net import OnnxNet
from .tflite_net import TfliteNet

ROUNDS = 7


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


def seconds_per_call(bench: Bench, model: Path) -> list[float]:
    """In the runtime, and in inseam on one thread and on two. They take turns, so a busy spell spoils no minimum."""
    call = runtime_call(model)
    calls = round(0.25 / min(timeit.repeat(call, number=1, repeat=3))) + 2
    command: Command = [bench.inseam, "run", model]
    runs = [[*command, f"--threads={threads}", f"--repeat={count}"] for threads in (1, 2) for count in (1, calls + 1)]
    rounds = [[timeit.timeit(call, number=calls), *(cost(run).seconds for run in runs)] for _ in range(ROUNDS)]
    peer, once, often, once_on_two, often_on_two = map(min, zip(*rounds, strict=True))
    # The difference between a long run and a short one leaves out the loading.
    return [seconds / calls for seconds in (peer, often - once, often_on_two - once_on_two)]


def measure(bench: Bench) -> Result:
    result = Result(Table(["Model", "Runtime", "inseam", "Ratio", "Two threads over one"]))
    cases = [(each, "", net()) for net in (TfliteNet, OnnxNet) for each in [*IMAGE_MODELS, encoder]]
    cases += [(each, "_int8", TfliteNet(is_quantized=True)) for each in IMAGE_MODELS]
    for architecture, suffix, net in cases:
        model = bench.made(architecture.__name__ + suffix, net, architecture)
        peer, one, two = seconds_per_call(bench, model)
        cells = [f"{peer * 1e3:.1f} ms", f"{one * 1e3:.1f} ms", f"{one / peer:.2f}", f"{one / two:.2f}"]
        result.table.add(model.name, *cells)
    return result
