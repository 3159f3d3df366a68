"""Models that `--precision float16` writes, in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest

from ..tool import Desk

HEADER = '<ir_version: 8, opset_import: ["": 17]>'
GRAPHS = {
    "resized": """net (float[1, 4, 8, 8] x) => (float[1, 4, 16, 16] y) <float[4] scales = {1, 1, 2, 2}> {
        features = Conv <pads = [1, 1, 1, 1]> (x, kernel)
        large = Resize <mode = "linear"> (features, , scales)
        y = Sigmoid(large)
    }""",
    "branching": """net (float[1, 4, 8, 8] x) => (float[1, 4, 6, 6] y, float[1, 4, 6, 6] features) <float zero = {0}> {
        features = Conv(x, kernel)
        total = ReduceSum <keepdims = 0> (x)
        is_positive = Greater(total, zero)
        y = If(is_positive) <
            then_branch = yes () => (float[1, 4, 6, 6] a) { a = Tanh(features) },
            else_branch = no () => (float[1, 4, 6, 6] b) { b = Sin(features) }
        >
    }""",
}


@pytest.mark.parametrize("flag", [("--precision", "float16"), ("--dtype", "fp16")])
@pytest.mark.parametrize("name", GRAPHS)
def test_the_model_is_valid_and_keeps_its_interface(name, flag, tmp_path):
    model, random = onnx.parser.parse_model(HEADER + GRAPHS[name]), np.random.default_rng(0)
    kernel = random.standard_normal((4, 4, 3, 3), np.float32) / 6
    model.graph.initializer.append(onnx.numpy_helper.from_array(kernel, "kernel"))
    files = [model.SerializeToString()]
    files.append(Desk(tmp_path).rewrite("simplify", files[0], *flag)[0])

    half = onnx.load_from_string(files[1])
    onnx.checker.check_model(half, full_check=True)
    assert (half.graph.input, half.graph.output) == (model.graph.input, model.graph.output)
    assert [tensor.data_type for tensor in half.graph.initializer if len(tensor.dims) == 4] == [
        onnx.TensorProto.FLOAT16
    ]
    feed = {"x": random.standard_normal((1, 4, 8, 8), np.float32)}
    expected, found = (onnxruntime.InferenceSession(file).run(None, feed) for file in files)
    np.testing.assert_allclose(found, expected, atol=1e-2)
