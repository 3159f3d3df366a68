"""How time and memory grow with ten times the weights, the pixels or the trips of a loop."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from .architectures import res_net, transformer
from .bench import Bench, Result, Table
from .net import Net, Tensor
from .onnx_net import OnnxNet, port
from .scaling import FACTOR, growths
from .tflite_net import TfliteNet


def with_weights(net: Net, times: int) -> Tensor:
    return transformer(net, blocks=4, length=64, width=8 * round(40 * times**0.5), heads=8)


def with_pixels(net: Net, times: int) -> Tensor:
    return res_net(net, side=round(192 * times**0.5))


def with_trips(folder: Path, times: int) -> Path:
    """A recurrent cell in an ONNX loop."""
    net, outer = OnnxNet(), OnnxNet()
    outer.count = 1000
    state = net.input((1, 64))
    following = net.map("tanh", net.dense(net.map("mul", state, net.constant(np.array(1, np.float32))), 64))
    step = helper.make_tensor_value_info("step", onnx.TensorProto.INT64, [])
    goes_on = helper.make_tensor_value_info("goes_on", onnx.TensorProto.BOOL, [])
    ports = [step, goes_on, port(state)], [goes_on, port(following)]
    body = helper.make_graph(net.graph.node, "cell", *ports, net.graph.initializer)
    operands = [outer.constant(np.array(5000 * times)), outer.constant(np.array(True)), outer.input(state.shape)]
    path = folder / f"with_trips_{times}.onnx"
    outer.save(outer.op("Loop", operands, state.shape, body=body), path)
    return path


def measure(bench: Bench) -> Result:
    result = Result(Table(["Ten times the", "Format", "Command", "Before", "After", "Time grows", "Memory grows"]))

    def made(net: Callable[[], Net], architecture: Callable[..., Tensor]) -> list[Path]:
        name = architecture.__name__
        return [bench.made(f"{name}_{times}", net(), partial(architecture, times=times)) for times in (1, FACTOR)]

    grown = [("weights", with_weights), ("pixels", with_pixels)]
    pairs = [(what, made(net, architecture)) for what, architecture in grown for net in (TfliteNet, OnnxNet)]
    pairs.append(("loop trips", [with_trips(bench.folder, times) for times in (1, FACTOR)]))
    for what, models in pairs:
        for _, _, cells in growths(bench, models):
            result.table.add(what, models[0].suffix[1:], *cells)
    return result
