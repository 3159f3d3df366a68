"""The models that the benchmarks make can be run, and have about as many ops as was asked."""

import pytest

from benchmarks.architectures import chain, fan_out, transformer_blocks, transformer_stacks
from benchmarks.onnx_net import OnnxNet
from benchmarks.tflite_net import TfliteNet

from ..tool import Desk


@pytest.mark.parametrize("kind", [OnnxNet, TfliteNet])
@pytest.mark.parametrize("architecture", [chain, fan_out, transformer_blocks, transformer_stacks])
def test_a_generated_model_can_be_simplified(tmp_path, architecture, kind):
    net = kind()
    net.save(architecture(net, ops=100), tmp_path / "made")
    _, report = Desk(tmp_path).rewrite("simplify", (tmp_path / "made").read_bytes())
    assert 70 <= sum(report["ops_before"].values()) <= 130
    assert report["verification"]["same"]
