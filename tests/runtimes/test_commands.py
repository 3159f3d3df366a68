"""`probe`, `calibrate` and `verify --runtime` in the real runtimes, on a few ops."""

import json
import os
import subprocess
import sys
import tomllib
import venv

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from ..litert import models
from ..litert.builder import serialize
from ..tool import BINARY

AFFINE = """
<ir_version: 9, opset_import: ["": 20]>
affine (float[N, 256] x) => (float[N, 256] y) <float k = {%s}> {
  [product] a = Mul(x, k)
  [curve] y = Tanh(a)
}"""


@pytest.fixture
def inseam(tmp_path):
    def run(line, code=0, python=sys.executable):
        flags = ["--python", str(python)] if "--runtime" in line else []
        done = subprocess.run([BINARY, *line.split(), *flags, "--json"], cwd=tmp_path, capture_output=True, check=False)
        assert done.returncode == code, done
        return json.loads(done.stdout)

    for name, factor in [("two.onnx", 2.0), ("three.onnx", 3.0)]:
        onnx.save(onnx.parser.parse_model(AFFINE % factor), tmp_path / name)
    return run


def test_a_learnt_target_places_a_model_as_the_shipped_one_does(inseam, tmp_path):
    ops = "CONV_2D,RESHAPE,TRANSPOSE,STRIDED_SLICE,SQUEEZE,UNPACK,ADD,MUL,SUB"
    report = inseam(f"probe --runtime xnnpack --target xnnpack --ops {ops} -o own.toml")
    assert report["ops"] == ["ADD", "CONV_2D", "MUL", "RESHAPE", "STRIDED_SLICE", "SUB", "TRANSPOSE"]
    assert report["disagreements"] == report["ops_not_asked"] == []
    for model, is_whole in [(models.channel_shuffle(is_bounded=False), True), (models.shrinking_slices(), False)]:
        (tmp_path / "model").write_bytes(serialize(*model))
        own, shipped = (inseam(f"explain model --no-advice -t {name}")["cpu_ops"] for name in ("own.toml", "xnnpack"))
        assert own == shipped
        assert (own == 0) == is_whole


def test_a_wrong_target_is_found_out(inseam, tmp_path):
    (tmp_path / "own.toml").write_text("format = 1\nextends = 'xnnpack'\n[[accept]]\nops = ['SIGN']")
    found = inseam("probe --runtime xnnpack --target own.toml --ops SIGN,ABS", code=1)["disagreements"]
    assert (found[0]["op"], found[0]["runtime"], found[0]["target"]) == ("SIGN", "leaves 1 op to the CPU", "takes it")
    assert all("SIGN" in it["model"] for it in found)


def test_a_provider_of_onnx_runtime_is_asked(inseam):
    pytest.importorskip("onnxruntime_qnn")
    assert inseam("probe --runtime ort-qnn --ops Erf,Sin")["ops"] == ["Sin"]


def test_a_missing_runtime_gets_what_to_install(inseam, tmp_path):
    venv.create(tmp_path / "bare")
    python = next(tmp_path.glob("bare/*/python*"))
    assert "pip install ai-edge-litert" in inseam("probe --runtime xnnpack", 3, python)["error"]
    assert "has only the providers" in inseam("probe --runtime ort-nonesuch", 3)["error"]


@pytest.mark.parametrize(
    ("runtime", "target", "op", "sides"),
    [("xnnpack", "xnnpack", "TANH", {"device", "host"}), ("ort-cpu", "ort-webgpu", "Tanh", {"host"})],
)
def test_calibration_prices_the_ops_that_were_asked_for(inseam, tmp_path, runtime, target, op, sides):
    assert inseam(f"calibrate --runtime {runtime} -t {target} --ops {op} -o own.toml")["timings"] >= 10
    formulas = tomllib.loads((tmp_path / "own.toml").read_text())["cost"]["formula"]
    assert all(formula["ops"] == [op] for formula in formulas)
    assert {side for formula in formulas for side in ("device", "host") if side in formula} == sides
    assert inseam("targets show own.toml")["target"]["ops"] == inseam(f"targets show {target}")["target"]["ops"]


def test_a_real_trace_becomes_the_estimate(inseam, tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    session = ort.InferenceSession(tmp_path / "two.onnx", options, ["CPUExecutionProvider"])
    session.run(None, {"x": np.ones((500, 256), np.float32)})
    trace = tmp_path / session.end_profiling()
    measured = sum(event["dur"] for event in json.loads(trace.read_text()) if event["name"].endswith("_kernel_time"))
    (tmp_path / "cpu.toml").write_text("format = 1\nextends = 'ort-webgpu'\n[[refuse]]\nreason = 'no device'")
    inseam(f"calibrate -t cpu.toml --profile {trace.name} --model two.onnx --shape x=500x256 -o own.toml")
    estimate = inseam("explain two.onnx --no-advice -t own.toml --shape x=500x256")["estimated_microseconds"]
    assert estimate == pytest.approx(measured, rel=0.02)


def test_verify_tells_onnx_models_apart(inseam):
    assert inseam("verify two.onnx two.onnx --runtime ort-cpu --exact")["same"]
    found, built_in = (inseam(f"verify two.onnx three.onnx {flag}", code=1) for flag in ("--runtime ort-cpu", ""))
    # Only the interpreter is also given an empty batch.
    assert found["calls"] == built_in["calls"] - 1
    assert found["largest_share"] == pytest.approx(built_in["largest_share"], rel=1e-3)


def test_verify_keeps_state_between_calls(inseam, tmp_path):
    (tmp_path / "model").write_bytes(serialize(*models.running_total()))
    inseam("simplify model --explicit-state -o explicit")
    inseam("simplify model --stateless -o stateless")
    assert inseam("verify model explicit --explicit-state --runtime xnnpack")["same"]
    assert inseam("verify model stateless --stateless --runtime litert-cpu")["same"]
    assert "call 2" in inseam("verify model stateless --runtime litert-cpu", code=1)["mismatch"]


def test_verify_runs_what_the_interpreter_cannot(inseam, tmp_path):
    text = """
    <ir_version: 9, opset_import: ["": 20, "ai.onnx.ml": 3]>
    scaled (float[2, 3] x) => (float[2, 3] y) { y = ai.onnx.ml.Scaler<offset = [0.0], scale = [%s]>(x) }"""
    for name, factor in [("a.onnx", 2.0), ("b.onnx", 3.0)]:
        onnx.save(onnx.parser.parse_model(text % factor), tmp_path / name)
    inseam("verify a.onnx a.onnx", code=3)
    assert inseam("verify a.onnx a.onnx --runtime ort-cpu")["same"]
    assert not inseam("verify a.onnx b.onnx --runtime ort-cpu", code=1)["same"]


def test_verify_finds_the_first_op_that_differs_in_the_runtime(inseam, tmp_path):
    text = """
    <ir_version: 9, opset_import: ["": 20, "ai.onnx.ml": 3]>
    scaled (float[2, 3] x) => (float[2, 3] y) <float[2, 3] c> {
      a = Tanh(x) b = Neg(a) c = ai.onnx.ml.Scaler<offset = [0.0], scale = [%s]>(b) d = Exp(c) y = Add(d, a)
    }"""
    for name, factor in [("a.onnx", 2.0), ("b.onnx", 3.0)]:
        onnx.save(onnx.parser.parse_model(text % factor), tmp_path / name)
    assert inseam("verify a.onnx b.onnx --runtime ort-cpu", code=1)["first_difference"]["tensor"] == "c"


SQUARES = """func.func @main(%x: T loc("x")) -> T {
  %k = arith.constant dense<1000.0> : tensor<f32>
  %a = "tfl.abs"(%x) : (T) -> T loc("size")
  %b = "tfl.mul"(%a, %k) {fused_activation_function = "NONE"} : (T, tensor<f32>) -> T loc("scaled")
  %c = "tfl.square"(%b) : (T) -> T loc("squared")
  %d = "tfl.sqrt"(%c) : (T) -> T loc("root")
  %e = "tfl.neg"(%d) : (T) -> T loc("y")
  return %e : T
}""".replace("T", "tensor<1x4x4x4xf32>")


@pytest.mark.skipif("VK_ICD_FILENAMES" not in os.environ, reason="needs a Vulkan driver for LiteRT's GPU accelerator")
def test_verify_finds_the_op_that_overflows_on_the_gpu(inseam, tmp_path):
    (tmp_path / "model.mlir").write_text(SQUARES)
    line = "verify model.mlir model.mlir --runtime litert-gpu"
    assert inseam(f"{line} --range x=1:4", code=1)["first_difference"]["tensor"] == "squared"
    assert inseam(f"{line} --range x=1:4 --runtime-option enforce_f32=true")["largest_share"] < 1e-5
    assert 1e-5 < inseam(f"{line} --range x=0.01:0.1")["largest_share"] < 2e-2
