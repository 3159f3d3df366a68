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
    assert desk.rewrite("simplify", g.serialized())[1]["rewrites"][0]["exactness"] == "rounding"
