"""The models that the benchmarks make are valid, and give inseam something to do."""

import pytest

from benchmarks.architectures import chain, fan_out, transformer_blocks
from benchmarks.onnx_net import OnnxNet
from benchmarks.tflite_net import TfliteNet

from ..tool import Desk


@pytest.mark.parametrize("kind", [OnnxNet, TfliteNet])
@pytest.mark.parametrize("architecture", [chain, fan_out, transformer_blocks])
def test_a_generated_model_gets_simpler(tmp_path, architecture, kind):
    net = kind()
    net.save(architecture(net, ops=100), tmp_path / "made")
    _, report = Desk(tmp_path).rewrite("simplify", (tmp_path / "made").read_bytes())
    assert report["rewrites"]
    assert report["verification"]["same"]
