"""Graphs that were once rewritten wrongly."""

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import TensorType

from ..differential.case import Case
from ..differential.graph import Quant, constant
from . import models
from .builder import SAME, Graph
from .frames import as_loop_body
from .trials import TFLITE


def masked_scores(g):
    scores = g.input((2, 5))
    scores.samples[0][:, 1:] = -np.inf
    scores.samples[1][0] = -np.inf
    scores.samples[2][0, 2:4] = np.inf
    return scores


@pytest.mark.parametrize("target", ["litert-gpu", "tflite-gpu"])
@pytest.mark.parametrize("name", ["ARG_MAX", "ARG_MIN"])
def test_an_infinite_extreme_keeps_its_position(desk, name, target):
    g = Graph()
    g.returning(g.op(name, masked_scores(g), 1, to=np.int32, outputType=TensorType.INT32))
    assert Case(TFLITE, desk, g).check(f"fit --target={target} --no-verify") is None


def test_padding_is_never_among_the_top_scores(desk):
    g = Graph()
    scores = masked_scores(g)
    g.returning(g.run("TOPK_V2", [scores, 3], [scores, constant(0)])[1])
    assert Case(TFLITE, desk, g).check("fit --target=litert-gpu --no-verify") is None


def test_an_exact_fit_keeps_the_order_in_which_groups_are_summed(desk):
    g = Graph()
    x = g.op("STRIDED_SLICE", g.input((1, 1, 2, 2, 1)), [0] * 5, [1, 1, 2, 2, 1], [1] * 5, shrinkAxisMask=4)
    x = g.op("RESIZE_NEAREST_NEIGHBOR", g.op("RESHAPE", x, [1, 1, 1, 2]), [9, 1], halfPixelCenters=True)
    x = g.op("ADD", models.convolution(g, g.op("CUMSUM", x, -1, reverse=True), 2), 1.25)
    g.returning(g.op("CONV_2D", x, g.weights(4, 2, 2, 1), g.weights(4), padding=SAME, strideH=1, strideW=1))
    assert Case(TFLITE, desk, g).check("fit --target=ethos-u55 --exact") is None


def test_a_branch_does_not_end_in_an_op_on_constants(desk):
    g, yes, no = Graph(), Graph(), Graph()
    yes.input((2,))
    yes.returning(yes.op("CONCATENATION", yes.op("NEG", constant([1.0])), constant([2.0]), axis=0))
    no.returning(no.op("NEG", no.input((2,))))
    switch = g.input((), np.bool_)
    switch.samples = [np.array(value) for value in (True, False, True)]
    g.returning(g.op("IF", switch, g.input((2,)), to=np.float32, thenSubgraphIndex=yes, elseSubgraphIndex=no))
    assert Case(TFLITE, desk, g).check("simplify --no-verify") is None


def test_a_quantized_pole_saturates_at_the_right_end(desk):
    g = Graph()
    x = g.input((1, 64), np.int8, -128, 127, quant=Quant((0.05,), -128))
    x.samples[0][0, 0] = -128
    g.returning(g.op("RSQRT", x, quant=Quant((0.02,), -128)))
    assert Case(TFLITE, desk, g).check("fit --target=xnnpack --objective=placement --no-verify") is None


def test_an_empty_output_is_not_made_of_a_constant(desk):
    g = Graph()
    g.returning(g.op("SUB", g.input((0,), np.int32), 3))
    assert Case(TFLITE, desk, g).check("fit --target=ethos-u85 --objective=placement --no-verify") is None


def test_ops_on_an_empty_batch_stay(desk):
    g = Graph()
    g.returning(g.op("RESIZE_BILINEAR", g.input((0, 1, 1, 2)), [1, 1], halfPixelCenters=True))
    assert desk.rewrite("fit", g.serialized(), "--target=ethos-u55")[1]["rewrites"] == []


def test_weights_that_only_the_caller_reads_are_widened(desk):
    g = Graph()
    weights = g.op("DEQUANTIZE", constant(np.ones((20, 1, 1, 1), np.float16)), to=np.float32)
    g.returning(weights, g.op("ABS", g.input((4,))))
    assert Case(TFLITE, desk, g).check("simplify --no-verify") is None
    assert "DEQUANTIZE" not in desk.rewrite("simplify", g.serialized())[1]["ops_after"]


def test_a_widened_output_outlives_the_op_that_read_it(desk):
    g = Graph()
    widened = g.op("DEQUANTIZE", constant(np.ones((), np.float16)), to=np.float32)
    g.returning(g.op("SIN", widened), widened, g.op("ABS", g.input((4,))))
    assert Case(TFLITE, desk, g).check("fit --target=tflite-gpu --no-verify") is None
    assert "DEQUANTIZE" not in desk.rewrite("simplify", g.serialized())[1]["ops_after"]


def test_an_exact_fit_keeps_an_exponent_for_each_element(desk):
    g = Graph()
    g.returning(g.op("POW", g.input((1, 8, 4, 5)), np.full((1, 8, 4, 5), 2, np.float32)))
    case = Case(TFLITE, desk, g, as_loop_body)
    assert case.check("fit --target=ethos-u55 --objective=placement --exact --no-verify") is None
