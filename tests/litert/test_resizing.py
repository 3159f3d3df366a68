"""LiteRT lets an app resize any input. A rewritten model must then give the right result, or fail."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.schema_py_generated import TensorType

from ..differential.compare import assert_close
from .builder import VALID, Graph
from .runtime import op_names

COMMANDS = ["simplify --shape=t0=1x5x8", "fit --target=litert-gpu --shape=t0=1x5x8"]


def resized(model, shape):
    """The outputs, or `None` if the runtime refuses."""
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=kernels)
    index = interpreter.get_input_details()[0]["index"]
    try:
        interpreter.resize_tensor_input(index, shape)
        interpreter.allocate_tensors()
        interpreter.set_tensor(index, np.random.default_rng(0).normal(size=shape).astype(np.float32))
        interpreter.invoke()
    except RuntimeError:
        return None
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]


def mean_by_shape(shape):
    g = Graph()
    x = g.input(shape)
    lengths = g.op("SHAPE", x, to=np.int32, outType=TensorType.INT32)
    steps = g.op("CAST", g.op("STRIDED_SLICE", lengths, [1], [2], [1], shrinkAxisMask=1), to=np.float32)
    return g.returning(g.op("DIV", g.op("SUM", x, 1, keepDims=False), steps)).serialized()


def last_step(shape):
    g = Graph()
    x = g.op("STRIDED_SLICE", g.input(shape), [0, -1, 0], [0, 0, 0], [1, 1, 1], endMask=7)
    return g.returning(g.op("SLICE", g.op("SLICE", x, [0, 0, 1], [-1, -1, 6]), [0, 0, 1], [-1, -1, 4])).serialized()


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("stored", [(1, 5, 8), (-1, -1, 8), (-1, 5, 8)])
@pytest.mark.parametrize("build", [mean_by_shape, last_step])
def test_a_resized_model_is_right_or_fails(desk, build, stored, command):
    original, (name, *flags) = build(stored), command.split()
    once, _ = desk.rewrite(name, original, *flags)
    twice, _ = desk.rewrite(name, once, *flags)
    assert op_names(twice) == op_names(once)
    assert_close(resized(original, (1, 5, 8)), resized(once, (1, 5, 8)))
    trades = [(5, 1, 8), (1, 10, 4)] if -1 in stored or build is mean_by_shape else []
    for shape in [(1, 12, 8), (1, 3, 8), (3, 5, 8), (2, 10, 8), *trades]:
        if (found := resized(twice, shape)) and (expected := resized(original, shape)):
            assert_close(expected, found)


def test_padding_that_became_part_of_a_window_holds_only_for_even_lengths(desk):
    g = Graph()
    x = g.op("PAD", g.input((1, 8, 8, 2)), [[0, 0], [0, 1], [0, 1], [0, 0]])
    y = g.op("CONV_2D", x, g.weights(3, 3, 3, 2), g.weights(3), padding=VALID, strideH=2, strideW=2)
    result, _ = desk.rewrite("simplify", g.returning(y).serialized())
    assert "PAD" not in op_names(result)
    assert resized(result, (1, 9, 8, 2)) is None


@pytest.mark.parametrize("command", COMMANDS)
def test_a_reshape_keeps_its_open_length(desk, command):
    g = Graph()
    x = g.op("RESHAPE", g.op("TANH", g.input((-1, 5, 8))), [-1, 10, 4])
    original = g.returning(g.op("TANH", g.op("RESHAPE", x, [-1, 40]))).serialized()
    name, *flags = command.split()
    result, _ = desk.rewrite(name, original, *flags)
    assert op_names(result) == ["TANH", "RESHAPE", "TANH"]
    assert_close(resized(original, (3, 5, 8)), resized(result, (3, 5, 8)))
