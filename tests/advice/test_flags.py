"""Follows each piece of advice. `INSEAM_MODELS` names folders of further models, as `PATH` does."""

import os
import re
from pathlib import Path

import onnx.parser
import pytest

from ..differential.case import dependable_graph, framed
from ..litert import models
from ..litert.builder import serialize
from ..litert.trials import TFLITE
from ..ort.trials import ONNX
from ..tool import Failed

TFLITE_TARGETS = ["litert-gpu", "litert-qualcomm", "xnnpack", "ethos-u55", "tflite-micro"]
ONNX_TARGETS = ["ort-qnn", "ort-webgpu"]
REFUSED = {"ethos-u55": r"as float|in floats|as int64", "litert-gpu": r"as int16"}
FOLDERS = [Path(folder) for folder in os.environ.get("INSEAM_MODELS", "").split(os.pathsep) if folder]
FILES = [
    pytest.param(path, target, id=f"{path.stem}-{target}")
    for pattern, targets in [("*.tflite", TFLITE_TARGETS), ("*.onnx", ONNX_TARGETS)]
    for folder in FOLDERS
    for path in sorted(folder.glob(pattern))
    for target in targets
]


def badness(placement):
    return placement["load_failure"] is not None, len(placement["miscomputed"]), placement["cpu_ops"]


def follow_advice(desk, model, target):
    """Returns how many sets of flags were tried."""
    try:
        left = desk.rewrite("fit", model, f"--target={target}")[1]["after"]
        before = badness(left)
    except Failed as failure:
        # A model that needs shapes is refused, so any result is better. `explain` says which flags give one.
        assert "--shape" in str(failure)
        left, before = desk.run("explain", model, f"--target={target}"), None
    findings = [finding for finding in left["on_cpu"] + left["miscomputed"] if finding.get("advice")]
    for finding in findings:
        text = finding["advice"]["text"]
        assert not re.search(REFUSED.get(target, "$^"), text), text
        assert "Detection_PostProcess" not in finding["op"] or "uantize" not in text
    advised = {tuple(finding["advice"]["flags"]) for finding in findings} - {()}
    for cure in advised:
        cured = desk.rewrite("fit", model, f"--target={target}", "--no-advice", *cure)[1]["after"]
        assert before is None or badness(cured) < before, cure
    return len(advised)


@pytest.mark.parametrize("target", TFLITE_TARGETS)
def test_flags_help_small_models(desk, target):
    tried = sum(follow_advice(desk, serialize(*build()), target) for build in [*models.STATIC, models.dynamic_batch])
    # On a microcontroller, no flag helps these.
    assert tried > 0 or target in ("ethos-u55", "tflite-micro")


@pytest.mark.parametrize(("kind", "target"), [(TFLITE, "litert-gpu"), (TFLITE, "xnnpack"), (ONNX, "ort-qnn")])
def test_flags_help_random_graphs(desk, kind, target):
    graphs = filter(None, (dependable_graph(kind, seed) for seed in range(1, 21)))
    assert sum(follow_advice(desk, framed(*graph), target) for graph in graphs) > 0


def test_axes_of_one_name_are_advised_one_length(desk):
    text = """<ir_version: 8, opset_import: ["": 17]>
    g(float[batch, time] tokens, float[batch] lengths) => (float[batch, time] y, float[batch] z) {
      y = Relu(tokens)
      z = Relu(lengths)
    }"""
    explained = desk.run("explain", onnx.parser.parse_model(text).SerializeToString(), "--target=ort-qnn")
    assert "float32[batch, time]" in explained["on_cpu"][0]["reason"]
    assert explained["on_cpu"][0]["advice"]["flags"] == ["--shape", "tokens=1x64", "--shape", "lengths=1"]
    assert "--shape tokens=1xTIME --shape lengths=1," in explained["suggestions"][0]


if FILES:

    @pytest.mark.parametrize(("path", "target"), FILES)
    def test_flags_help_other_models(desk, path, target, record_property):
        record_property("tried", follow_advice(desk, path.read_bytes(), target))
