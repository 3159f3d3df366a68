"""The installed package: `pip install .` comes first."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import zipfile
from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest

import inseam

from .models import EXAMPLE, EXAMPLES, gate, op_types


def command(*arguments):
    script = Path(sys.executable).with_name("inseam")
    return subprocess.run([script, *map(str, arguments)], capture_output=True, text=True, check=False)


def as_json(value):
    if is_dataclass(value):
        names = [each.name for each in fields(value) if each.name not in ("model", "_text")]
        return {name.removesuffix("_"): as_json(getattr(value, name)) for name in names}
    return [as_json(item) for item in value] if isinstance(value, list | tuple) else value


def test_a_fitted_model_is_the_one_that_the_command_writes(tmp_path):
    fitted = inseam.fit(EXAMPLE, "litert-gpu", report=tmp_path / "page.html")
    assert (fitted.before.is_whole, fitted.after.is_whole, bool(fitted.verification)) == (False, True, True)
    assert EXAMPLE.name in (tmp_path / "page.html").read_text()
    done = command("fit", EXAMPLE, "--target", "litert-gpu", "-o", tmp_path / "out.tflite")
    assert done.stdout.startswith(str(fitted))
    assert fitted.model.to_bytes() == (tmp_path / "out.tflite").read_bytes()


@pytest.mark.parametrize(
    ("line", "call"),
    [
        (
            "fit a.onnx -t ort-nnapi --shape x=2x4 -o out",
            lambda: inseam.fit("a.onnx", "ort-nnapi", shapes={"x": (2, 4)}),
        ),
        ("explain a.onnx -t ort-qnn", lambda: inseam.explain("a.onnx", "ort-qnn")),
        ("simplify a.onnx -o out", lambda: inseam.simplify("a.onnx")),
        ("verify a.onnx b.onnx", lambda: inseam.verify("a.onnx", "b.onnx")),
        ("extract a.onnx --outputs scaled -o out", lambda: inseam.extract("a.onnx", outputs="scaled")),
    ],
)
def test_a_result_has_all_that_the_json_has(line, call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(gate(), "a.onnx")
    onnx.save(gate(3.0), "b.onnx")
    printed = json.loads(command(*line.split(), "--json").stdout)
    printed.pop("written", None)
    assert as_json(call()) == printed


def test_the_command_keeps_its_exit_codes():
    assert command("--version").stdout == f"inseam {inseam.__version__}\n"
    assert [command(*line).returncode for line in (["-h"], ["fit"], ["explain", "missing.onnx"])] == [0, 2, 4]


@pytest.mark.parametrize("form", [str, Path, inseam.Model, Path.read_bytes, lambda path: memoryview(path.read_bytes())])
def test_a_model_may_come_in_any_form(form):
    explanation = inseam.explain(form(EXAMPLE), ["litert-gpu", EXAMPLES / "my-npu.toml"], advice=False)
    assert [device.name for device in explanation.devices] == ["litert-gpu", "my-npu"]
    assert {finding.advice for finding in explanation.on_cpu} == {None}


def test_options_reach_the_engine():
    pinned = inseam.fit(gate(), "ort-nnapi", shapes={"x": np.array([3, 4])}, ranges={"x": (-1, 1)}, verify=False)
    assert (pinned.after.cpu_ops, pinned.verification) == (0, None)
    assert pinned.model.to_onnx().graph.input[0].type.tensor_type.shape.dim[0].dim_value == 3
    assert op_types(inseam.simplify(gate(), threads=1).model.to_onnx()) == ["Mul", "HardSigmoid"]
    assert "Identity" in inseam.simplify(gate(), keep=["Identity"]).ops_after
    assert inseam.simplify(gate(), opset=17).model.to_onnx().opset_import[0].version == 17
    assert not inseam.simplify(gate(), shapes={"x": (1, 4)}, values={"x": 0.5}).model.to_onnx().graph.input
    assert not inseam.fit(EXAMPLE, EXAMPLES / "my-npu.toml", skip_rules="add-as-sum").after.is_whole


SWITCHES = [name for name, kind in inseam._options.FitOptions.__annotations__.items() if kind is bool]


@pytest.mark.parametrize("keyword", sorted(inseam._options.FitOptions.__annotations__.keys() - {*SWITCHES}))
def test_every_keyword_is_read_and_a_bad_value_names_it(keyword):
    bad = {"x": object()} if keyword in inseam._options.BY_INPUT else object()
    with pytest.raises(inseam.InvalidArgumentError, match=keyword.replace("max_runtime_version", "runtime version")):
        inseam.fit(EXAMPLE, "xnnpack", **{keyword: bad})


def test_state_moves_to_variables_on_request():
    text = b"""func.func @main(%x: tensor<1x2x3xf32>) -> tensor<1x2x3xf32> {
      %w = arith.constant dense<0.25> : tensor<3x3xf32>
      %b = arith.constant dense<0.5> : tensor<3xf32>
      %h = "tfl.pseudo_const"() {value = dense<0.0> : tensor<1x3xf32>, tfl.is_variable = true}
        : () -> tensor<1x3xf32>
      %y = "tfl.unidirectional_sequence_rnn"(%x, %w, %w, %b, %h)
        {fused_activation_function = "TANH", time_major = false}
        : (tensor<1x2x3xf32>, tensor<3x3xf32>, tensor<3x3xf32>, tensor<3xf32>, tensor<1x3xf32>) -> tensor<1x2x3xf32>
      return %y : tensor<1x2x3xf32>
    }"""
    assert "ASSIGN_VARIABLE" in inseam.simplify(text, state_in_variables=True).ops_after
    assert "ASSIGN_VARIABLE" not in inseam.simplify(text).ops_after


def test_no_file_that_a_call_read_is_written_over(tmp_path):
    target, rules = (shutil.copy(EXAMPLES / name, tmp_path) for name in ("my-npu.toml", "my-npu.rules"))
    fitted = inseam.fit(EXAMPLE, target)
    for path in (target, rules):
        with pytest.raises(inseam.InvalidArgumentError, match="it is an input"):
            inseam.fit(EXAMPLE, target, report=path)
        with pytest.raises(inseam.InvalidArgumentError, match="it is an input"):
            fitted.model.save(path)
    assert fitted.model.save(tmp_path / "out.tflite") == [tmp_path / "out.tflite"]


def test_verify_names_the_first_difference_and_takes_arrays():
    different = inseam.verify(gate(), gate(3.0))
    assert not different
    assert different.first_difference.tensor == "scaled"
    # The gate is shut or open under both factors, and only if the bytes arrive in the right order.
    assert inseam.verify(gate(), gate(3.0), inputs={"x": np.array([[-2.1, 2.1]] * 4, ">f4").T})
    assert not inseam.verify(gate(), gate(3.0), inputs={"x": np.full((2, 4), 0.1, np.float32)})


def test_extract_takes_names_as_they_are():
    model = gate()
    model.graph.node[1].output[0] = model.graph.node[2].input[0] = "-a,b=c"
    part = inseam.extract(model, inputs="same", outputs=["-a,b=c"])
    assert (part.outputs[0][0], op_types(part.model.to_onnx())) == ("-a,b=c", ["Mul"])


def test_a_script_may_write_over_the_file_that_it_read(tmp_path):
    path = shutil.copy(EXAMPLE, tmp_path)
    fitted = inseam.fit(path, "litert-gpu")
    with open(path, "wb") as file:
        file.write(fitted.model.to_bytes())
    inseam.simplify(path).model.save(path)
    assert inseam.verify(EXAMPLE, path)


def test_external_data_is_read_and_never_written_over(tmp_path):
    model = gate()
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.full(4, 2, np.float32), "factor"))
    onnx.save(model, tmp_path / "a.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    simple = inseam.simplify(tmp_path / "a.onnx").model
    assert inseam.verify(gate(), simple.to_onnx())
    with pytest.raises(inseam.InvalidArgumentError, match="it is an input"):
        simple.save(tmp_path / "weights")
    with pytest.raises(inseam.Error, match="weights"):
        inseam.Model(onnx.load(tmp_path / "a.onnx", load_external_data=False))


def test_results_can_go_to_another_process():
    fitted = inseam.fit(EXAMPLE, "litert-gpu")
    copy = pickle.loads(pickle.dumps(fitted))
    assert (copy.after, str(copy), copy.model.to_bytes()) == (fitted.after, str(fitted), fitted.model.to_bytes())


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: inseam.simplify("missing.onnx"), OSError, "missing.onnx"),
        (lambda: inseam.simplify(b"<html>"), inseam.InvalidFileError, "HTML|web page"),
        (lambda: inseam.fit(EXAMPLE, "litert-gp"), inseam.InvalidArgumentError, "did you mean `litert-gpu`"),
        (lambda: inseam.fit(EXAMPLE, []), inseam.InvalidArgumentError, "target"),
        (lambda: inseam.fit(EXAMPLE, "xnnpack", report=EXAMPLE), inseam.InvalidArgumentError, "it is an input"),
        (lambda: inseam.simplify(EXAMPLE, exact=True, approximate=True), ValueError, "approximate"),
        (lambda: inseam.simplify(EXAMPLE, stateless=True, state_in_variables=True), ValueError, "state_in_variables"),
        (lambda: inseam.verify(EXAMPLE, EXAMPLE, exact=True, tolerance=1), ValueError, "tolerance"),
        (lambda: inseam.simplify(EXAMPLE, remove_qdq="some"), ValueError, "inner or all"),
        (lambda: inseam.simplify(EXAMPLE, values={"image": 2**53 + 1}), ValueError, "too large"),
        (lambda: inseam.simplify(EXAMPLE, shape={}), TypeError, "'shape'.* shapes"),
        (lambda: inseam.simplify(EXAMPLE, shapes=(1, 16)), TypeError, "not tuple"),
        (lambda: inseam.simplify(EXAMPLE, inputs={"image": ["a"]}), inseam.InvalidArgumentError, "type of number"),
        (lambda: inseam.simplify(3), TypeError, "not int"),
        (lambda: inseam.Model(EXAMPLE).to_onnx(), inseam.UnsupportedError, "tflite"),
    ],
)
def test_failures_are_exceptions_that_name_the_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.skipif(os.name != "posix", reason="needs a named pipe")
def test_other_threads_run_during_a_call_and_ctrl_c_ends_it(tmp_path):
    """The call waits for its rule file. So it is under way when the pipe opens, and cannot end by itself."""
    os.mkfifo(pipe := tmp_path / "pipe.rules")
    caught = threading.Event()

    def interrupt():
        with open(pipe, "w"):
            signal.raise_signal(signal.SIGINT)
            caught.wait()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            inseam.simplify(EXAMPLE, rules=pipe)
    finally:
        caught.set()
        signal.signal(signal.SIGINT, before)


def test_any_iterable_calibrates_and_the_accuracy_is_typed():
    def samples():
        return ({"x": np.random.default_rng(seed).normal(size=(1, 4))} for seed in range(16))

    quantized = inseam.quantize(gate(), calibration=samples())
    assert (quantized.accuracy.held_samples, quantized.accuracy.outputs[0].name) == (2, "y")
    assert quantized.accuracy.outputs[0].snr > 25
    fitted = inseam.fit(gate(), "ethos-u55", quantize="int8", calibration=samples(), io_types="auto")
    assert fitted.after.is_whole
    assert fitted.conversion
    batches = [[np.random.default_rng(seed).normal(size=(8, 4)), np.arange(8)] for seed in range(2)]
    assert inseam.quantize(gate(), calibration=batches).accuracy.calibration_samples == 14
    with pytest.raises(inseam.InvalidArgumentError, match="no samples"):
        inseam.quantize(gate(), calibration=iter(()))


def test_an_onnx_model_is_converted():
    converted = inseam.convert(gate())
    assert converted.model.format == "tflite"
    assert inseam.verify(gate(), converted.model)


def test_a_bundle_is_fitted_as_the_command_fits_it(tmp_path):
    task = tmp_path / "in.task"
    with zipfile.ZipFile(task, "w") as archive:
        archive.write(EXAMPLE, "first.tflite")
        archive.writestr("labels.txt", "cat")
        archive.write(EXAMPLE, "second.tflite")
    bundle = inseam.Bundle(task)
    wholes = {name: found.is_whole for name, found in bundle.explain("litert-gpu").items()}
    assert wholes == {"first.tflite": False, "second.tflite": False}
    fitted = bundle.fit("litert-gpu")
    assert [found.after.is_whole for found in fitted.models.values()] == [True, True]
    assert inseam.explain(fitted.models["second.tflite"].model, "litert-gpu").is_whole
    fitted.bundle.save(tmp_path / "own.task")
    done = command("fit", task, "--target", "litert-gpu", "-o", tmp_path / "out.task")
    assert done.stdout.startswith(str(fitted))
    assert (tmp_path / "own.task").read_bytes() == (tmp_path / "out.task").read_bytes()
    with pytest.raises(inseam.InvalidArgumentError):
        fitted.bundle.save(task)
    with pytest.raises(inseam.InvalidArgumentError, match="for one model"):
        bundle.fit("litert-gpu", quantize="int8")
    with pytest.raises(inseam.InvalidFileError, match="no MediaPipe bundle"):
        inseam.Bundle(EXAMPLE)
    with pytest.raises(inseam.Error, match="bundle"):
        inseam.fit(task, "litert-gpu")
