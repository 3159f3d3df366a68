"""Models that each provider refuses a part of, fitted and then run in ONNX Runtime."""

from collections import Counter

import numpy as np
import onnx
import pytest

from ..differential.compare import assert_close
from ..differential.graph import constant, declared
from .builder import Graph, cast, longs
from .runtime import Runner, checked_and_optimised


def fitted(desk, graph, target, *flags):
    """The ops of the fitted model, which must give the graph's outputs, and the command's report."""
    model, report = desk.rewrite("fit", graph.serialized(), f"--target=ort-{target}", "--no-advice", *flags)
    assert report["dropped"] == []
    checked_and_optimised(model)
    for call, inputs in enumerate(graph.calls()):
        assert_close([output.samples[call] for output in graph.outputs], Runner(model)(inputs))
    report["bytes"] = len(model)
    return Counter(node.op_type for node in onnx.load_from_string(model).graph.node), report


def sound(g):
    x = g.op("Pad", g.input((2, 1, 20)), longs([0, 0, 3, 0, 0, 3]), mode="reflect")
    for channels in (1, 4):
        x = g.op("Relu", g.op("Conv", x, g.weights(4, channels, 3), g.weights(4), strides=[2], pads=[1, 0]))
    return g.op("MaxPool", x, kernel_shape=[2])


def upsampling(g):
    options = {"strides": [2, 3], "pads": [1, 0, 1, 1], "output_padding": [1, 0]}
    return g.op(
        "HardSigmoid", g.op("ConvTranspose", g.input((1, 2, 3, 4)), g.weights(2, 3, 4, 3), g.weights(3), **options)
    )


def activations(g):
    return g.op("Softplus", g.op("Erf", g.op("Mul", g.op("Round", g.input((3, 8))), 0.3)))


def recurrence(g):
    return g.op("LSTM", g.input((3, 1, 4)), g.weights(1, 20, 4), g.weights(1, 20, 5), hidden_size=5)


@pytest.mark.parametrize(
    ("build", "target", "gone"),
    [
        (sound, "nnapi", "Pad Transpose"),
        (upsampling, "nnapi", "ConvTranspose HardSigmoid"),
        (activations, "nnapi", "Erf Softplus Round"),
        (recurrence, "coreml", "LSTM"),
        (sound, "coreml", "Transpose"),
    ],
)
def test_a_model_becomes_whole(desk, build, target, gone):
    g = Graph()
    ops, report = fitted(desk, g.returning(build(g)), target)
    assert (report["before"]["cpu_ops"] > 0, report["after"]["cpu_ops"]) == (True, 0)
    assert not ops.keys() & gone.split()


def test_dynamic_shapes_stay_dynamic_where_the_target_allows(desk):
    g = Graph()
    ops, report = fitted(desk, g.returning(g.op("Max", g.op("Tanh", g.input((-1, 4))), 0.25)), "webgpu")
    assert (report["after"]["cpu_ops"], ops["Max"]) == (0, 0)


def quantized_layers(channels=4):
    def stepped(x):
        parameters = 0.05, constant(-3, np.int8)
        return g.op("DequantizeLinear", g.op("QuantizeLinear", x, *parameters, to=np.int8), *parameters, to=np.float32)

    g = Graph()
    x = stepped(g.input((1, channels, 2, 2)))
    for _ in range(2):
        stored = constant(g.random((channels, channels, 1, 1), np.int8, -127, 127))
        scales, zeros = constant(np.full(channels, 2**-12, np.float32)), constant(np.zeros(channels, np.int8))
        x = stepped(g.op("Conv", x, g.op("DequantizeLinear", stored, scales, zeros, to=np.float32, axis=0)))
    return g.returning(x)


def test_quantized_groups_stay_groups_where_the_device_has_them(desk):
    for target, rewrites in [("qnn", []), ("nnapi", ["quantize-unsigned"])]:
        ops, report = fitted(desk, quantized_layers(), target)
        assert ops == {"QuantizeLinear": 3, "DequantizeLinear": 5, "Conv": 2}
        assert [rewrite["name"] for rewrite in report["rewrites"]] == rewrites
    assert report["after"]["cpu_ops"] == 0


def test_weights_stay_narrow_in_the_file_where_the_device_has_only_floats(desk):
    g = Graph()
    stored = constant(g.random((400, 400, 1, 1), np.int8, -127, 127))
    weights = g.op("DequantizeLinear", stored, 0.01, constant(3, np.int8), to=np.float32)
    ops, report = fitted(desk, g.returning(g.op("Conv", g.input((1, 400, 2, 2)), weights)), "coreml")
    assert (ops["Cast"], report["after"]["cpu_ops"], report["bytes"] < 1.1 * len(g.serialized())) == (1, 0, True)


def test_an_op_of_several_steps_is_not_taken_apart_exactly(desk):
    g = Graph()
    ops, _ = fitted(desk, g.returning(g.op("HardSigmoid", g.input((3, 4)))), "nnapi", "--exact")
    assert ops == {"HardSigmoid": 1}


def test_verification_gives_axes_of_one_name_one_length(desk):
    g = Graph()
    lengths = g.op("Shape", g.input((-1, 2, -1)), to=np.int64)
    picks = [g.op("Gather", lengths, longs([axis])) for axis in (2, 0)]
    _, report = desk.rewrite(
        "simplify", g.returning(g.op("Concat", *picks, g.input((1,), np.int64), axis=0)).serialized()
    )
    assert (report["dropped"], report["verification"]["same"]) == ([], True)


@pytest.mark.parametrize(("depth", "is_widened"), [(8, True), (240, False)])
def test_integer_layers_do_not_become_a_float_model(desk, depth, is_widened):
    g, byte = Graph(), declared((), np.uint8)
    results = []
    # Side by side, since no rounding may change ahead of another layer's quantization.
    for _ in range(4):
        x = g.input((2, depth))
        steps, scale, zero = g.run("DynamicQuantizeLinear", [x], [byte, x, byte])
        sums = g.op("MatMulInteger", steps, constant(g.random((depth, depth), np.uint8, 0, 3)), zero, to=np.int32)
        results.append(g.op("Mul", cast(g, sums, np.float32), scale))
    ops, _ = fitted(desk, g.returning(*results), "webgpu")
    assert ops["MatMulInteger"] == (0 if is_widened else 4)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("channels", [(), (5,)])
def test_a_product_of_bytes_scales_its_own_sums(desk, dtype, channels):
    g, byte = Graph(), declared((), np.uint8)
    x = g.input((2, 3, 240))
    steps, scale, zero = g.run("DynamicQuantizeLinear", [x], [byte, x, byte])
    stored, zeros = constant(g.random((240, 5), dtype, 0, 60)), constant(g.random(channels, dtype, 0, 9))
    sums = cast(g, g.op("MatMulInteger", steps, stored, zero, zeros, to=np.int32), np.float32)
    factor = g.op("Mul", scale, constant(g.random(channels, low=0.01, high=0.02)))
    ops, _ = fitted(desk, g.returning(g.op("Mul", sums, factor)), "nnapi")
    assert ops == {"DynamicQuantizeLinear": 1, "MatMulIntegerToFloat": 1}


@pytest.mark.parametrize("target", ["nnapi", "coreml"])
@pytest.mark.parametrize("channels", [(), (5, 1, 1)])
def test_the_sums_of_an_integer_convolution_are_shrunk(desk, target, channels):
    g, byte = Graph(), declared((), np.uint8)
    x = g.input((1, 24, 5, 5))
    steps, scale, zero = g.run("DynamicQuantizeLinear", [x], [byte, x, byte])
    stored = constant(g.random((5, 24, 3, 3), np.uint8, 0, 255))
    sums = cast(g, g.op("ConvInteger", steps, stored, zero, to=np.int32), np.float32)
    factor = g.op("Mul", scale, constant(g.random(channels, low=0.001, high=0.002)))
    ops, report = fitted(desk, g.returning(g.op("Mul", sums, factor)), target)
    assert (ops["DequantizeLinear"], ops["Cast"], report["after"]["hazards"]) == (1, 0, [])
