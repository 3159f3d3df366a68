"""Holds whole ONNX files to the `onnx` package's reading of them and to ONNX Runtime's results."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

from ..tool import BINARY
from .support import assert_close, floats, inseam, model_of, ops, runtime, simplified

BRANCH = """(bool c, float[N, 3] x) => (float[N, 3] y) {
    outer = Identity(x)
    y = If(c) <
        else_branch = a () => (float[N, 3] t) { t = Sub(outer, w) },
        then_branch = b () => (float[N, 3] t) { k = Constant<value_float = 2.0>() u = Mul(outer, k) t = Add(u, w) }
    >
}"""


def test_a_copy_keeps_everything(tmp_path):
    model = model_of(BRANCH, w=floats(3))
    graph = model.graph
    odd = helper.make_node("Odd", ["x", "", "w"], ["", "o", ""], "name", "doc", "my", words=["a"], bytes=b"\xff")
    odd.attribute.append(helper.make_attribute("type", helper.make_tensor_type_proto(1, [2])))
    graph.node.append(odd)
    for element in sorted(set(TensorProto.DataType.values()) & set(range(1, 27)) - {TensorProto.STRING}):
        graph.initializer.append(helper.make_tensor(f"typed{element}", element, [3], [1, 1, 1]))
    graph.initializer.append(helper.make_tensor("words", TensorProto.STRING, [1], [b"x"]))
    values, indices = numpy_helper.from_array(floats(1), "sparse"), numpy_helper.from_array(np.array([2]))
    graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    graph.input.insert(1, helper.make_tensor_value_info("w", TensorProto.FLOAT, ["n"]))
    graph.input.append(helper.make_tensor_sequence_value_info("list", TensorProto.FLOAT, None))
    graph.value_info.append(helper.make_tensor_value_info("gone", TensorProto.FLOAT, []))
    model.functions.append(parser.parse_function('<domain: "my", opset_import: ["": 17]> f (a) => (b) { b = Abs(a) }'))
    helper.set_model_props(model, {"key": "value"})
    for message in [model, graph, graph.node[-1], graph.initializer[0]]:
        message.MergeFromString(b"\xf8\x3f\x07")
    onnx.save(model, tmp_path / "in.onnx")
    inseam(tmp_path, "convert in.onnx -o out.onnx")
    assert onnx.load(tmp_path / "out.onnx") == model


def with_external_data(folder, location="weights.bin"):
    folder.mkdir()
    model = model_of("(float[1, 32] x) => (float[1, 32] y) { t = Transpose(w) y = MatMul(x, t) }", w=floats(32, 32))
    onnx.save(model, folder / "in.onnx", save_as_external_data=True, location="weights.bin")
    model.graph.initializer[0].external_data[0].value = location
    (folder / "in.onnx").write_bytes(model.SerializeToString())
    return folder


@pytest.mark.parametrize("command", ["convert", "simplify"])
def test_external_data_follows_the_model(tmp_path, command):
    with_external_data(tmp_path / "a")
    inseam(tmp_path, f"{command} a/in.onnx -o out.onnx")
    assert (tmp_path / "out.onnx.data").stat().st_size == 4096
    feeds = {"x": floats(1, 32)}
    assert_close(runtime(tmp_path / "out.onnx", feeds), runtime(tmp_path / "a/in.onnx", feeds))


def test_the_data_of_the_input_is_never_written(tmp_path):
    folder = with_external_data(tmp_path / "a", "out.onnx.data")
    (folder / "weights.bin").rename(folder / "out.onnx.data")
    for name in ["out.onnx", "out.onnx.data"]:
        assert "it is an input" in inseam(folder, f"convert in.onnx -o {name}", 2)


@pytest.mark.parametrize("location", ["../b/weights.bin", "{}/b/weights.bin", "link"])
def test_data_outside_the_folder_is_refused_by_name(tmp_path, location):
    location = location.format(tmp_path)
    folder, other = with_external_data(tmp_path / "a", location), with_external_data(tmp_path / "b")
    (folder / "link").symlink_to(other / "weights.bin")
    assert f"`{location}`" in inseam(folder, "run in.onnx", 2)


def test_a_cache_of_links_loads(tmp_path):
    blobs, snapshot = with_external_data(tmp_path / "blobs"), tmp_path / "snapshot"
    snapshot.mkdir()
    for number, name in enumerate(["in.onnx", "weights.bin"]):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / str(number)))
    inseam(snapshot, "run in.onnx")


def test_captured_names_follow_a_rewrite(tmp_path):
    calls = [{"c": np.array(c), "x": floats(2, 3)} for c in [True, False]]
    assert ops(simplified(tmp_path, model_of(BRANCH, w=floats(3)), *calls)) == ["If"]
    inseam(tmp_path, "simplify in.onnx --value c=1 -o taken.onnx")
    assert ops(onnx.load(tmp_path / "taken.onnx")) == ["Mul", "Add"]
    assert_close(runtime(tmp_path / "taken.onnx", {"x": calls[0]["x"]}), runtime(tmp_path / "in.onnx", calls[0]))


@pytest.mark.parametrize(("ir_version", "left"), [(3, ["Add"]), (4, ["Abs", "Add"])])
def test_an_initializer_that_can_be_overridden_is_not_folded(tmp_path, ir_version, left):
    text = "(float[3] x, float[3] w) => (float[3] y) { n = Abs(w) y = Add(x, n) }"
    result = simplified(tmp_path, model_of(text, 8, ir_version, w=floats(3)), {"x": floats(3)})
    assert ops(result) == left
    assert len(result.graph.input) == len(left)


def test_shape_arithmetic_folds_while_lengths_stay_dynamic(tmp_path):
    text = """(float[B, T, 6] x) => (float[B, T, 2, 3] y) {
        s = Shape(x) lead = Slice(s, zero, two) shape = Concat<axis = 0>(lead, tail) y = Reshape(x, shape)
    }"""
    model = model_of(text, zero=[0], two=[2], tail=[2, 3])
    assert ops(simplified(tmp_path, model, {"x": floats(2, 5, 6)}, {"x": floats(1, 3, 6)})) == ["Reshape"]


def test_a_pad_by_nothing_is_dropped_and_not_taken_for_the_reshape_of_its_value(tmp_path):
    text = """(float[N, 3] x) => (float[N, 3] y) {
        s = Shape(x) pads = Sub(s, s) all = Concat<axis = 0>(pads, pads) p = Pad(x, all, value) y = Abs(p)
    }"""
    model = model_of(text, value=np.ones(1, "f4"))
    assert ops(simplified(tmp_path, model, {"x": floats(2, 3)}, flags="--no-verify")) == ["Abs"]


def test_quantized_weights_stay_quantized(tmp_path):
    text = """(float[2, 3] x) => (float[2, 3] y) {
        v = DequantizeLinear(w, s, z) q = QuantizeLinear(x, s, z) r = DequantizeLinear(q, s, z) y = Mul(r, v)
    }"""
    model = model_of(text, w=np.arange(3, dtype="u1"), s=np.float32(0.5), z=np.uint8(9))
    assert ops(simplified(tmp_path, model, {"x": np.arange(6, dtype="f4").reshape(2, 3) / 4})) == ops(model)


@pytest.mark.parametrize(("opset", "left"), [(11, ["HardSigmoid", "Mul"]), (14, ["HardSwish"])])
def test_only_ops_of_the_opset_are_made(tmp_path, opset, left):
    text = "(float[N] x) => (float[N] y) { a = Add(x, three) c = Clip(a, zero, six) m = Mul(x, c) y = Div(m, six) }"
    model = model_of(text, opset, three=np.float32(3), zero=np.float32(0), six=np.float32(6))
    assert ops(simplified(tmp_path, model, {"x": 4 * floats(9)})) == left


@pytest.mark.parametrize("opset", [9, 11, 13, 18])
def test_movement_is_spelled_for_the_opset(tmp_path, opset):
    text = """(float[2, 3, 4] x) => (float[4, 6] y) {
        a = Transpose<perm = [1, 0, 2]>(x) b = Transpose<perm = [2, 1, 0]>(a) c = Flatten(b) y = Softmax<axis = 0>(c)
    }"""
    assert len(ops(simplified(tmp_path, model_of(text, opset), {"x": floats(2, 3, 4)}))) == 3


def test_random_ops_are_neither_folded_nor_merged(tmp_path):
    text = "(float[3] x) => (float[3] y) { a = RandomUniformLike(w) b = RandomUniformLike(w) y = Sum(x, a, b) }"
    model = model_of(text, w=floats(3))
    assert ops(simplified(tmp_path, model)) == ops(model)


def test_a_part_gets_shapes_that_the_file_does_not_state(tmp_path):
    text = "(float[N, 4] x) => (float[4, N] y) { a = Relu(x) b = Transpose(a) y = Neg(b) }"
    onnx.save(model_of(text), tmp_path / "in.onnx")
    inseam(tmp_path, "extract in.onnx --inputs a --outputs b -o part.onnx")
    onnx.checker.check_model(tmp_path / "part.onnx", full_check=True)
    data = floats(3, 4)
    assert_close(runtime(tmp_path / "part.onnx", {"a": data}), [data.T])


def test_verify_tells_two_models_apart(tmp_path):
    for name in ["Relu", "Abs"]:
        onnx.save(model_of(f"(float[N, 4] x) => (float[N, 4] y) {{ y = {name}(x) }}"), tmp_path / f"{name}.onnx")
    inseam(tmp_path, "verify Relu.onnx Relu.onnx")
    inseam(tmp_path, "verify Relu.onnx Abs.onnx", 1)


@pytest.mark.parametrize("command", ["convert", "simplify"])
def test_data_in_functions_attributes_and_sparse_tensors_follows_the_model(tmp_path, command):
    text = """(float[3] x) => (float[3] y) {
        s = Shape(x) c = ConstantOfShape<value = float[1] {0}>(s) f = my.f(x) y = Sum(c, f, sparse)
    } <domain: "my", opset_import: ["": 17]> f (a) => (b) { k = Constant<value = float[1] {0}>() b = Mul(a, k) }"""
    model, folder = model_of(text), tmp_path / "a"
    values, indices = numpy_helper.from_array(floats(1), "sparse"), numpy_helper.from_array(np.array([2]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3]))
    holders = [model.graph.node[1].attribute[0].t, model.functions[0].node[0].attribute[0].t]
    for position, tensor in enumerate([*holders, model.graph.sparse_initializer[0].values]):
        refer(tensor, "data", 4 * position, 4)
    folder.mkdir()
    np.array([10, 3, 100], "f4").tofile(folder / "data")
    (folder / "in.onnx").write_bytes(model.SerializeToString())
    inseam(tmp_path, f"{command} a/in.onnx -o out.onnx")
    (folder / "data").unlink()
    assert_close(runtime(tmp_path / "out.onnx", {"x": np.ones(3, "f4")}), [np.array([13, 13, 113], "f4")])


def refer(tensor, location, offset, length):
    tensor.ClearField("raw_data")
    tensor.ClearField("float_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))


@pytest.mark.skipif(
    not os.environ.get("LARGE_MODELS") or sys.platform != "linux", reason="writes 2.4 GB; set LARGE_MODELS"
)
@pytest.mark.parametrize("command", ["convert", "simplify"])
def test_a_model_of_over_2_gb_is_streamed(tmp_path, command):
    rows, width, names = 200_000, 1000, "abc"
    lookups = " ".join(f"{name}_rows = Gather({name}, i)" for name in names)
    model = model_of(
        f"(int64[2] i) => (float[2, {width}] y) {{ {lookups} s = Sum(a_rows, b_rows, c_rows) t = Identity(s) "
        f"y = Neg(t) }}"
    )
    size = rows * width * 4
    with open(tmp_path / "data", "wb") as sparse_file:
        for position, name in enumerate(names):
            tensor = model.graph.initializer.add(name=name, data_type=TensorProto.FLOAT, dims=[rows, width])
            refer(tensor, "data", position * size, size)
            sparse_file.seek((position + 1) * size - 4)
            sparse_file.write(np.float32(10**position).tobytes())
    (tmp_path / "in.onnx").write_bytes(model.SerializeToString())
    # The limit is on allocated memory. Mapped files do not count.
    line = ["prlimit", f"--data={size // 2}", BINARY, command, "in.onnx", "-o", "out.onnx"]
    subprocess.run(line, cwd=tmp_path, check=True)
    try:
        [y] = runtime(tmp_path / "out.onnx", {"i": np.array([0, rows - 1])})
    finally:
        (tmp_path / "out.onnx.data").unlink()
    assert (y[1, -1], y.sum()) == (-111, -111)
