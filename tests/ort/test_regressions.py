"""Graphs that were once rewritten wrongly."""

import numpy as np

from ..differential.case import Case
from ..differential.graph import constant
from .builder import Graph
from .trials import ONNX


def test_an_exact_fit_keeps_the_kernel_of_a_product(desk):
    g = Graph()
    g.returning(g.op("MatMul", g.input((1, 3, 8, 8)), g.weights(8, 1)))
    assert Case(ONNX, desk, g).check("fit --target=ort-nnapi --exact") is None


def test_an_exact_fit_keeps_the_kernel_of_a_mean(desk):
    g = Graph()
    g.returning(g.op("GlobalAveragePool", g.input((2, 8, 5, 12))))
    assert Case(ONNX, desk, g).check("fit --target=ort-webgpu --exact") is None


def test_a_window_is_not_folded_under_exact(desk):
    g = Graph(opset=17)
    window = g.op("BlackmanWindow", constant(8, np.int64), to=np.float32)
    g.returning(g.op("Mul", g.input((8,)), window))
    assert Case(ONNX, desk, g).check("simplify --exact --no-verify") is None
    assert desk.rewrite("simplify", g.serialized())[1]["rewrites"][0]["class"] == "rounding"


def test_a_range_of_fractions_is_not_folded_under_exact(desk):
    g = Graph()
    g.returning(g.op("Mul", g.input((50,)), g.op("Range", constant(0.3), 5.25, 0.1)))
    assert Case(ONNX, desk, g).check("simplify --exact --no-verify") is None


def test_a_window_that_overhangs_keeps_the_shape_that_the_runtime_gives(desk):
    g = Graph()
    g.returning(g.op("MaxPool", g.input((2, 1, 2, 5)), kernel_shape=(4, 1), strides=[2, 2], pads=[1, 0, 0, 0]))
    assert Case(ONNX, desk, g).check("simplify --no-verify") is None


def test_empty_rows_are_not_normalized_by_one_op(desk):
    g = Graph(opset=17)
    x = g.input((2, 0))
    centered = g.op("Sub", x, g.op("ReduceMean", x, axes=[-1]))
    variance = g.op("ReduceMean", g.op("Mul", centered, centered), axes=[-1])
    g.returning(g.op("Mul", g.op("Div", centered, g.op("Sqrt", g.op("Add", variance, 0.01))), g.weights(0)))
    assert Case(ONNX, desk, g).check("simplify --no-verify") is None


def test_moved_signed_bytes_still_load(desk):
    g, scale, zero = Graph(opset=21), constant(0.06), constant(109, np.uint8)
    real = g.op("DequantizeLinear", g.input((2, 3, 32), np.int8), 0.09, constant(16, np.int8), to=np.float32)
    steps = g.op("QuantizeLinear", g.op("Transpose", real, perm=[1, 0, 2]), scale, zero, to=np.uint8)
    g.returning(g.op("DequantizeLinear", steps, scale, zero, to=np.float32))
    assert Case(ONNX, desk, g).check("fit --target=ort-qnn --no-verify") is None


def test_an_empty_axis_is_resized_under_a_pinned_shape(desk):
    g = Graph()
    g.returning(g.op("Resize", g.input((-1, 2, 2, 0)), None, [1.0, 1.0, 2.0, 3.0], mode="linear"))
    assert Case(ONNX, desk, g).check("fit --target=ort-nnapi --no-verify") is None


def test_a_grid_with_nans_can_still_be_sampled(desk):
    g = Graph(opset=16)
    image, grid = g.input((2, 4, 5, 5)), g.input((2, 3, 4, 2))
    grid.samples[1][0, 0] = np.nan
    g.returning(g.op("com.microsoft.GridSample", image, grid))
    assert Case(ONNX, desk, g).check("fit --target=ort-webgpu --no-verify") is None
