"""The graphs that optimizers have got wrong. Verification is off, so that the rewrites themselves must be right."""

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import TensorType

from ..differential.case import Case
from ..differential.graph import Quant, constant, declared
from . import models
from .builder import SAME, VALID, Graph, serialize
from .runtime import op_names
from .trials import TFLITE

BORDER = [[0, 0], [1, 1], [1, 1], [0, 0]]
UNPADDED = {"padding": VALID, "strideH": 1, "strideW": 1}
POOL = {"filterHeight": 3, "filterWidth": 3, "strideH": 1, "strideW": 1}


def conv(g, x, weights, padding=VALID, stride=1):
    return g.op("CONV_2D", x, weights, g.weights(3), padding=padding, strideH=stride, strideW=stride)


def shared_weight(g):
    weights = g.weights(3, 1, 1, 3)
    return g.op("MUL", conv(g, g.input((1, 4, 4, 3)), weights), g.weights(3)), conv(g, g.input((1, 2, 2, 3)), weights)


def shared_pad(g):
    padded = g.op("PAD", g.input((1, 4, 4, 3), low=-3, high=-1), BORDER)
    return conv(g, padded, g.weights(3, 3, 3, 3)), g.op("MAX_POOL_2D", padded, padding=VALID, **POOL)


def pad_before_average(g):
    return [g.op("AVERAGE_POOL_2D", g.op("PAD", g.input((1, 4, 4, 3)), BORDER), padding=VALID, **POOL)]


def pad_before_strided_convolution(g):
    x, weights = g.input((1, 4, 4, 3)), g.weights(3, 3, 3, 3)
    return [conv(g, g.op("PAD", x, BORDER), weights, padding, 2) for padding in [VALID, SAME]]


def output_inside_a_pattern(g):
    inner = conv(g, g.input((1, 4, 4, 3)), g.weights(3, 1, 1, 3))
    return g.op("RELU", inner), inner


def unpack_and_join(g):
    x = g.input((2, 2, 1))
    return [g.op("CONCATENATION", *g.run("UNPACK", [x], [x, x], num=2, axis=0), axis=-1)]


def join_in_a_join(g):
    a, b, c = (g.input((1, 2)) for _ in range(3))
    return [g.op("CONCATENATION", g.op("CONCATENATION", a, b, axis=0), c, axis=0)]


def factor_of_zero(g):
    x = g.input((4,))
    x.samples[0][:2] = [np.inf, np.nan]
    return g.op("MUL", x, 0.0), g.op("SUB", x, x)


def factor_that_widens(g):
    x = g.op("MUL", g.input((2, 1)), g.weights(4))
    return [g.op("FULLY_CONNECTED", x, g.weights(3, 4), g.weights(3))]


def term_that_widens(g):
    return [g.op("ADD", models.dense(g, g.input((3, 3)), 1), g.weights(1, 4))]


def integer_division(g):
    return [g.op("DIV", g.input((8,), np.int32, -9, 9), constant([-2]))]


def cast_that_truncates(g):
    whole = g.op("CAST", g.input((8,)), to=np.int32, outDataType=TensorType.INT32)
    return g.op("CAST", whole, to=np.bool_), g.op("CAST", whole, to=np.float32)


def negative_bounds(g):
    return [g.op("NEG", g.op("STRIDED_SLICE", g.input((4,)), [0], [-1], [1]))]


def outputs_in_another_order(g):
    x = g.input((2, 3))
    first = g.op("RESHAPE", g.op("TANH", x), [2, 3])
    return g.op("ABS", x), first, g.op("ABS", x)


def dynamic_length(g):
    x = g.input((-1, 6))
    return [g.op("RESHAPE", g.op("RESHAPE", x, [-1, 2, 3]), g.op("SHAPE", x, to=np.int32, outType=TensorType.INT32))]


def shared_axes(g):
    order = constant([2, 0, 1])
    twice = g.op("TRANSPOSE", g.op("NEG", g.op("TRANSPOSE", g.input((2, 3, 4)), order)), order)
    return twice, g.op("TRANSPOSE", g.input((3, 3, 3)), order)


def constant_output(g):
    x = g.input((2, 3))
    return g.op("SHAPE", x, to=np.int32, outType=TensorType.INT32), g.op("NEG", g.weights(3)), g.op("ABS", x)


def empty_tensors(g):
    nothing = g.op("RESHAPE", g.op("RESHAPE", g.input((0, 6, 2)), [3, 2, 0]), [0, 3])
    return nothing, g.op("CONCATENATION", nothing, g.input((2, 3)), axis=0)


def negative_axes(g):
    x = g.op("SQUEEZE", g.op("SQUEEZE", g.input((1, 50, 1, 1)), squeezeDims=[-1]), squeezeDims=[-1])
    return x, g.op("EXPAND_DIMS", g.op("EXPAND_DIMS", x, -1), -3)


def cast_there_and_back(g):
    small = g.input((8,), np.int32, -300, 300)
    return [g.op("CAST", g.op("CAST", small, to=np.uint8), to=np.int32)]


def tiny_term(g):
    return [g.op("RSQRT", g.op("ADD", g.input((8,), low=0, high=1e-9), 1e-9))]


def fold_that_gives_nan(g):
    return [g.op("ADD", g.input((4,)), g.op("MUL", g.op("SQRT", constant(-1.0)), 0.0))]


def transpose_that_moves_nothing(g):
    a, b = g.input((3, 3)), g.input((3, 3))
    return [g.op("BATCH_MATMUL", g.op("TRANSPOSE", a, order), b, adjX=False) for order in ([0, 1], [1, 0])]


def factor_along_the_width(g):
    y = g.op("TRANSPOSE_CONV", [1, 3, 3, 3], g.weights(3, 2, 2, 3), g.input((1, 2, 2, 3)), to=np.float32, **UNPADDED)
    return g.op("MUL", y, g.weights(3, 1)), g.op("MUL", conv(g, y, g.weights(3, 1, 1, 3)), g.weights(3, 1, 1))


def norm_over_another_axis(g):
    x = g.input((3, 3, 3))
    squares = g.op("SUM", g.op("SQUARE", x), [1], keepDims=False)
    return [g.op("MUL", x, g.op("RSQRT", squares))]


def scalar_and_listed_indices(g):
    x = g.input((3, 3))
    return [g.op("GATHER", x, index, axis=0) for index in (0, 1, [2])]


def lengths_that_hide_a_layout(g):
    turned = g.op("TRANSPOSE", g.input((1, 4, 4, 4)), [0, 3, 1, 2])
    return [g.op("SOFTMAX", g.op("RESHAPE", turned, [1, 32, 2]), beta=1.0)]


def slice_of_what_was_broadcast(g):
    x = g.input((3, 3, 3))
    return [g.op("SLICE", g.op("MUL", x, g.op("MEAN", x, [0, 1, 2], keepDims=True)), [0, 0, 1], [3, 3, 2])]


def tiled_constant(g):
    return [g.op("ADD", g.input((1, 3)), g.op("TILE", g.weights(3, 3), [3000, 1]))]


def quantized_weights(g):
    stored = constant(g.random((64, 64), np.int8, -127, 127), quant=Quant((0.01,)))
    return [
        g.op("MUL", g.op("FULLY_CONNECTED", g.input((1, 64)), g.op("DEQUANTIZE", stored, to=np.float32), None), 2.0)
    ]


def transpose_into_a_join(g):
    a, b = g.input((3, 3)), g.input((3, 3))
    return [g.op("CONCATENATION", g.op("TRANSPOSE", a, [1, 0]), b, g.op("EXP", b), axis=0)]


@pytest.mark.parametrize(
    "build",
    [shared_weight, shared_pad, pad_before_average, pad_before_strided_convolution, output_inside_a_pattern]
    + [unpack_and_join, join_in_a_join, factor_of_zero, factor_that_widens, term_that_widens, integer_division]
    + [cast_that_truncates, negative_bounds, outputs_in_another_order, dynamic_length, shared_axes, constant_output]
    + [empty_tensors, negative_axes, cast_there_and_back, tiny_term, fold_that_gives_nan, transpose_that_moves_nothing]
    + [factor_along_the_width, norm_over_another_axis, scalar_and_listed_indices, lengths_that_hide_a_layout]
    + [slice_of_what_was_broadcast, tiled_constant, quantized_weights, transpose_into_a_join],
)
def test_the_outputs_and_the_interface_stay(desk, build):
    g = Graph()
    case = Case(TFLITE, desk, g.returning(*build(g)))
    for command in ["simplify", "fit --target=litert-gpu --no-advice"]:
        assert case.check(f"{command} --no-verify") is None
    flags = ["--no-verify", "--skip-rule=guard-shapes"]
    first, again = (desk.rewrite("simplify", case.original, *flags)[0] for _ in range(2))
    assert first == again
    assert len(op_names(first)) <= len(g.ops) and len(first) <= len(case.original) + 4096


def test_draws_and_unknown_ops_are_neither_folded_nor_merged(desk):
    g = Graph()
    draws = [g.declare("RANDOM_UNIFORM", [[9]], [declared((9,))])[0] for _ in range(2)]
    unknown = [g.declare("custom.Own", [1.0], [declared((9,))], options=b"")[0] for _ in range(2)]
    model = serialize(g.returning(g.op("SUB", *draws), g.op("SUB", *unknown)))
    assert op_names(desk.rewrite("simplify", model, "--no-verify")[0]) == op_names(model)
