"""Ops mean what ONNX Runtime computes: its own, and the forms of standard ones that no node test has."""

import numpy as np
import onnx
import pytest

from ..ort.catalogue import INPUTS, NODES, WEIGHTS
from .support import assert_close, graph_of, inseam, interpreted, operands, runtime


@pytest.mark.parametrize("node", NODES)
def test_the_interpreter_agrees_and_simplifying_changes_nothing(tmp_path, node):
    feeds, outputs = operands(node, INPUTS), node.split("=")[0].replace(",", "").replace('""', "")
    model = graph_of(node, feeds, outputs, **operands(node, WEIGHTS))
    # As the runtime saves it, with every default stated.
    runtime(model.SerializeToString(), feeds, optimized_model_filepath=str(tmp_path / "in.onnx"))
    inseam(tmp_path, "simplify in.onnx -o out.onnx")
    expected = runtime(tmp_path / "in.onnx", feeds)
    for found in [interpreted(tmp_path, "in.onnx", feeds), runtime(tmp_path / "out.onnx", feeds)]:
        for ours, theirs in zip(found, expected, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            allowed = 1 if theirs.itemsize == 1 else 1e-5 * np.abs(theirs).max()
            assert np.abs(ours.astype("f8") - theirs).max() <= allowed


@pytest.mark.parametrize(
    "node",
    [
        'y = com.microsoft.FusedConv<activation = "Relu", pads = [1, 1, 1, 1]>(image, filter, b4, image)',
        "y = com.microsoft.SkipSimplifiedLayerNormalization(x, k, g, b)",
        "y = com.microsoft.Attention<num_heads = 2>(x, w, b96)",
        "y = com.microsoft.MultiHeadAttention<num_heads = 2>(x, k, v, b96)",
    ],
)
def test_a_composite_is_expanded_for_a_target_that_lacks_it(tmp_path, node):
    feeds = operands(node, INPUTS)
    onnx.save(graph_of(node, feeds, **operands(node, WEIGHTS)), tmp_path / "in.onnx")
    ranges = " ".join(f"--range {name}=-8:8" for name in feeds)
    inseam(tmp_path, f"fit in.onnx --target ort-coreml {ranges} --require-whole -o out.onnx")
    assert {node.domain for node in onnx.load(tmp_path / "out.onnx").graph.node} == {""}
    assert_close(runtime(tmp_path / "out.onnx", feeds), runtime(tmp_path / "in.onnx", feeds))
