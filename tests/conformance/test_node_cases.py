"""Runs the node tests that the `onnx` package generates. A case passes or ends as unsupported; none is wrong."""

import os
import subprocess
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

INSEAM = Path(os.environ.get("INSEAM", Path(__file__).parents[2] / "target/debug/inseam")).resolve()
UNSUPPORTED = 3
LEAST_SHARE_PASSED = 0.85
# Simplifying takes two more runs for each case, so only one in this many goes through it.
SIMPLIFY_EVERY = int(os.environ.get("SIMPLIFY_EVERY", "4"))
# Any draw is right, so the recorded one cannot be expected.
RANDOM_OPS = {"RandomUniformLike", "RandomNormalLike"}
NUMPY_TYPES = {
    getattr(TensorProto, name)
    for name in ["BOOL", "FLOAT16", "FLOAT", "DOUBLE", *(f"{u}INT{n}" for u in ["", "U"] for n in [8, 16, 32, 64])]
}


class Unsupported(Exception):
    pass


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def inseam(*arguments):
    done = subprocess.run([INSEAM, *arguments, "--threads", "1"], capture_output=True, text=True, check=False)
    if done.returncode == UNSUPPORTED:
        raise Unsupported(done.stderr.strip())
    assert done.returncode == 0, done.stderr


def array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def runnable(case, constant_inputs):
    """The model and its feeds. What NumPy's files cannot hold goes in as a constant and comes out as a double."""
    model, feeds = onnx.ModelProto(), {}
    model.CopyFrom(case.model)
    if all(entry.domain for entry in model.opset_import):
        model.opset_import.append(helper.make_opsetid("", 13))
    graph = model.graph
    for info, value in zip(list(graph.input), case.data_sets[0][0], strict=False):
        element = info.type.tensor_type.elem_type
        if element in NUMPY_TYPES and not constant_inputs:
            feeds[info.name] = array(value)
        elif element:
            tensor = numpy_helper.from_array(array(value))
            graph.node.insert(0, helper.make_node("Constant", [], [info.name], value=tensor))
            graph.input.remove(info)
    for info in graph.output:
        if info.type.tensor_type.elem_type not in {*NUMPY_TYPES, TensorProto.UNDEFINED, TensorProto.STRING}:
            graph.node.append(helper.make_node("Cast", [info.name], [f"{info.name}_wide"], to=TensorProto.DOUBLE))
            info.name, info.type.tensor_type.elem_type = f"{info.name}_wide", TensorProto.DOUBLE
    return model, feeds


def slack(case, found):
    """The absolute tolerance, which is the case's own unless the graph cannot give the recorded results."""
    ops = {node.op_type for node in case.model.graph.node}
    if "DFT" in ops:
        return 1e-6  # They hold float32 noise where the true result is zero.
    if case.atol == 0 and {"ReduceSum", "Log"} <= ops:
        return np.finfo(found.dtype).eps  # They are the fused op's, while the graph rounds a sum that is close to 1.
    return case.atol


def check(case, folder, simplified):
    model, feeds = runnable(case, constant_inputs=simplified)
    path = folder / "model.onnx"
    onnx.save(model, path)
    if simplified:
        inseam("simplify", path, "-o", folder / "simple.onnx", "--no-verify")
        path = folder / "simple.onnx"
        onnx.checker.check_model(path)
    np.savez(folder / "inputs.npz", **feeds)
    has_all = len(feeds) == len(model.graph.input) > 0
    inseam("run", path, "-o", folder / "outputs.npz", *["--inputs", folder / "inputs.npz"] * has_all)
    is_random = any(node.op_type in RANDOM_OPS for node in model.graph.node)
    with np.load(folder / "outputs.npz") as outputs:
        for found, expected in zip(outputs.values(), map(array, case.data_sets[0][1]), strict=True):
            assert found.shape == expected.shape
            assert found.dtype == expected.dtype or expected.dtype.isbuiltin != 1
            if is_random:
                continue
            if found.dtype.kind != "f":
                np.testing.assert_array_equal(found, expected)
                continue
            # The recorded results round to 16 bits at other steps, which can move them by two places.
            rtol = max(case.rtol, {"float16": 2**-9, "bfloat16": 2**-6}.get(expected.dtype.name, 0))
            np.testing.assert_allclose(found.astype("f8"), expected.astype("f8"), rtol=rtol, atol=slack(case, found))


def sort(cases, simplified):
    """The messages of the cases that are unsupported and of those that are wrong, by name."""
    unsupported, wrong = {}, {}

    def attempt(case):
        with tempfile.TemporaryDirectory() as folder:
            try:
                check(case, Path(folder), simplified)
            except Unsupported as reason:
                unsupported[case.name] = str(reason)
            except (AssertionError, onnx.checker.ValidationError) as error:
                wrong[case.name] = str(error)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(attempt, cases))
    return unsupported, wrong


def test_run(cases):
    unsupported, wrong = sort(cases, simplified=False)
    assert not wrong
    assert 1 - len(unsupported) / len(cases) >= LEAST_SHARE_PASSED


def test_simplify_with_constant_inputs(cases):
    chosen = cases[::SIMPLIFY_EVERY]
    unsupported, wrong = sort(chosen, simplified=True)
    assert not wrong
    assert 1 - len(unsupported) / len(chosen) >= LEAST_SHARE_PASSED - 0.05  # A sample scatters.
