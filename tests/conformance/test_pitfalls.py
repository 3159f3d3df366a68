"""The graphs that optimizers have got wrong. Verification is off, so that the rewrites themselves must be right."""

import numpy as np
import onnx
import pytest

from ..ort.trials import TARGETS
from .support import floats, graph_of, inseam, model_of, operands, ops, runtime


def f32(*values):
    return np.array(values, "f4")


INPUTS = {
    "x": floats(1, 4, 6, 6),
    "dark": -1 - np.abs(floats(1, 4, 6, 6)),
    "m": floats(3, 3),
    "m2": floats(3, 3),
    "cube": floats(3, 3, 3),
    "column": floats(2, 3, 1),
    "tall": floats(1, 50, 1, 1),
    "pairs": floats(2, 2, 1),
    "empty": floats(0, 6, 2),
    "wide": floats(3).astype("f8"),
    "half": np.array([0, 1e-4], "f2"),
    "odd": f32(-0.1, 123456.7, 1.0001, 0),
    "wild": f32(np.inf, np.nan, -1, 0),
    "n": np.array([7, -7, 2**40]),
    "small": np.array([-3, 5], "i4"),
    "q": np.arange(144).reshape(1, 4, 6, 6).astype("u1"),
    "c": np.array(True),
}
WEIGHTS = {
    **{name: np.array([value]) for name, value in {"i0": 0, "i1": 1, "i2": 2, "i3": 3, "m1": -1, "far": 99}.items()},
    **{name: np.array(value) for name, value in {"s0": 0, "s1": 1, "minus2": -2, "seven": 7, "yes": True}.items()},
    **{name: np.float32(value) for name, value in {"zero": 0, "one": 1, "two": 2, "eps": 1e-5, "down": -0.5}.items()},
    "w": floats(4, 4, 3, 3),
    "grouped": floats(4, 3, 3, 3),
    "k": np.abs(floats(4)) + 0.1,
    "k6": np.abs(floats(6)) + 0.1,
    "k3": floats(3),
    "square": floats(3, 3),
    "thin": floats(3, 1),
    "row": floats(1, 4),
    "big": floats(64, 64),
    "border": np.array([0, 0, 1, 1] * 2),
    "crop": np.array([0, 0, -1, 0, 0, 0, 1, -1]),
    "s_3_2_open": np.array([3, 2, -1]),
    "s_0_0_3": np.array([0, 0, 3]),
    "s_9_3": np.array([9, 3]),
    "sizes": np.array([1, 4, 9, 9]),
    "nothing": f32(),
    "many": np.array([3000, 1]),
    "qw": np.arange(144).reshape(4, 4, 3, 3).astype("u1"),
    "z": np.uint8(9),
    "tiny": np.float16(1e-5),
    "lowest": np.finfo("f4").min,
    "wide_top": np.float64(0.5),
}
NORM = "BatchNormalization"
POOL = "kernel_shape = [3, 3]"


def layer_norm(mean, variance):
    return (
        f"u = ReduceMean<{mean}>(cube) d = Sub(cube, u) p = Pow(d, two) v = ReduceMean<{variance}>(p) "
        "e = Add(v, eps) r = Sqrt(e) o = Div(d, r) g = Mul(o, k3) y = Add(g, k3)"
    )


def branch(condition, yes, no="b = Neg(m)"):
    return (
        f"y = If({condition}) <then_branch = t () => (float[3, 3] a) {yes}, "
        f"else_branch = e () => (float[3, 3] b) {{ {no} }}>"
    )


# The outputs are y, and y2 if there is one. A number before the nodes is the opset.
GRAPHS = {
    "a weight with a second reader": f"a = Conv(x, w) y = {NORM}(a, k, k, k, k) y2 = Conv(dark, w)",
    "axes with a second reader": (
        "a = Transpose<perm = [2, 0, 1]>(cube) b = Slice(a, i0, i2, i1) y = Transpose<perm = [1, 2, 0]>(b) "
        "y2 = Slice(cube, i0, i2, i1)"
    ),
    "a pad with a second reader": f"p = Pad(x, border) y = Conv(p, w) y2 = MaxPool<{POOL}>(p)",
    "an output inside a pattern": "a = Mul(m, two) y2 = Sigmoid(a) y = Mul(m, y2)",
    "an output that is a constant": "y = Shape(m) y2 = Neg(square)",
    "a normalization with more results": f"a = Conv(x, w) y, y2, rest = {NORM}<training_mode = 1>(a, k, k, k, k)",
    "zeros in two shapes": "a = Reshape(empty, s_3_2_open) y = Reshape<allowzero = 1>(a, s_0_0_3)",
    "an empty placeholder": "11 y = Resize(x, nothing, nothing, sizes)",
    "zeros before a maximum": f"p = Pad(dark, border) y = MaxPool<{POOL}>(p)",
    "zeros before an average": f"p = Pad(x, border) y = AveragePool<{POOL}>(p)",
    "zeros before an average that pads": f"p = Pad(x, border) y = AveragePool<{POOL}, pads = [1, 1, 1, 1]>(p)",
    "a crop before a convolution": "p = Pad(x, crop) y = Conv(p, w)",
    "a pad before automatic padding": 'p = Pad(x, border) y = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(p, w)',
    "a pad of ones or mirrored": (
        'p = Pad(x, border, one) y = Conv(p, w) r = Pad<mode = "reflect">(x, border) y2 = Conv(r, w)'
    ),
    "negative axes": "a = Squeeze(tall, m1) y = Squeeze(a, m1) b = Unsqueeze(m, m1) y2 = Unsqueeze(b, m1)",
    "negative bounds": "a = Slice(m, i0, m1) y = Neg(a) b = Slice(m, m1, far) y2 = Neg(b)",
    "a join in a join": "a = Concat<axis = 0>(m, m2) y = Concat<axis = 0>(a, square, m)",
    "a join in a join of another axis": "a = Concat<axis = 0>(m, m2) y = Concat<axis = 1>(a, a)",
    "movement that looks like a reshape": "a = Gather(pairs, s0) b = Gather(pairs, s1) y = Concat<axis = -1>(a, b)",
    "an old softmax between transposes": (
        "11 a = Transpose<perm = [0, 2, 1]>(cube) s = Softmax(a) y = Transpose<perm = [0, 2, 1]>(s) "
        "b = Transpose<perm = [1, 0, 2]>(cube) t = Softmax(b) y2 = Transpose<perm = [1, 0, 2]>(t)"
    ),
    "integer division": "y = Div(n, minus2) a = Div(seven, minus2) y2 = Add(n, a)",
    "a cast that truncates": "a = Cast<to = 6>(odd) y = Cast<to = 9>(a)",
    "a cast there and back": "a = Cast<to = 10>(odd) y = Cast<to = 1>(a) b = Cast<to = 2>(small) y2 = Cast<to = 6>(b)",
    "values that only a branch reads": "outer = Identity(m) " + branch("c", "{ a = Add(outer, square) }"),
    "a weight that only a branch reads": branch("c", "{ a = Identity(square) }"),
    "a known branch with its own weight": branch("yes", "<float[1] own = {2}> { a = Mul(m, own) }"),
    "a known branch that gives its weight": branch("yes", "<float[3, 3] a = {1, 2, 3, 4, 5, 6, 7, 8, 9}> {}")
    + " y2 = Neg(m)",
    "a known branch that gives an input": branch("yes", "{ a = Identity(m) }"),
    "names that clash": (
        "_1 = Conv(x, w) _2 = BatchNormalization(_1, k, k, k, k) w_1 = Conv(_2, w) y = Mul(w_1, two) y2 = Relu(_2)"
    ),
    "a tiled constant": "t = Tile(square, many) y = MatMul(t, m)",
    "a transposed weight that is still read": (
        "t = Transpose(big) s = ReduceSum<keepdims = 0>(m) y = Add(t, s) y2 = Mul(big, s)"
    ),
    "quantized weights": "d = DequantizeLinear(qw, eps, z) a = Conv(x, d) y = Mul(a, two)",
    "a negative scale around a maximum": (
        f"d = DequantizeLinear(q, down, z) p = MaxPool<{POOL}>(d) y = QuantizeLinear(p, down, z)"
    ),
    "a mask that overflows float16": (
        "a = Mul(m, zero) b = Add(a, lowest) y = Softmax(b) h = Cast<to = 10>(b) y2 = Cast<to = 1>(h)"
    ),
    "a sign lost on the way to a wider type": "a = Cast<to = 12>(small) y = Cast<to = 7>(a)",
    "a tiny term": "a = Add(half, tiny) y = Neg(a)",
    "a factor of zero": "a = Mul(wild, zero) y = Neg(a) y2 = Sub(wild, wild)",
    "a fold that gives NaN": "r = Sqrt(zero) i = Reciprocal(r) a = Mul(i, zero) y = Add(m, a)",
    "a transpose that moves nothing": (
        "t = Transpose<perm = [0, 1]>(m) y = Gemm(t, square) u = Transpose(m) y2 = Gemm<transA = 1>(u, m2)"
    ),
    "a bias that widens the product": "p = MatMul(m, thin) y = Add(p, row)",
    "a factor that widens its operand": "s = Mul(column, k3) y = MatMul(s, square)",
    "channels of a transposed convolution": f"a = ConvTranspose<group = 2>(x, grouped) y = {NORM}(a, k6, k6, k6, k6)",
    "a factor along the width": "a = Conv<pads = [1, 1, 1, 1]>(x, w) y = Mul(a, k6)",
    "a layer norm that drops its axis": layer_norm("axes = [-1], keepdims = 0", "axes = [-1], keepdims = 0"),
    "a layer norm over another axis": layer_norm("axes = [1]", "axes = [1]"),
    "a layer norm over two different axes": layer_norm("axes = [-1]", "axes = [1]"),
    "scalar indices beside a slice": "a = Gather(m, s0) b = Gather(m, s1) y2 = Slice(m, i2, i3) y = Sub(a, b)",
    "slices at opset 18": "18 a = Gather(m, i0) b = Gather(m, i1) y2 = Gather(m, i2) y = Sub(a, b)",
    "slices at opset 11": "11 a = Gather(m, i0) b = Gather(m, i1) y2 = Gather(m, i2) y = Sub(a, b)",
    "a clip without a top": "r = Relu(m) y = Clip(r, down)",
    "a clip of doubles": 'r = Relu(wide) y = Clip(r, "", wide_top)',
    "equal lengths that hide a layout": "t = Transpose<perm = [2, 0, 1]>(cube) r = Reshape(t, s_9_3) y = Softmax(r)",
    "a slice of what was broadcast": "u = ReduceMean(cube) s = Mul(cube, u) y = Slice(s, i1, i3, i2)",
    "outputs that copy each other": "y2 = Relu(m) y = Identity(y2)",
    "a transpose into a join": "t = Transpose(m) a = Exp(m2) y = Concat<axis = 0>(t, m2, a)",
}


def checked(folder, model, *calls):
    """The simplified model, which is valid, no larger, the same in each run, and the same to its callers."""
    onnx.save(model, folder / "in.onnx")
    for name in ["out", "again"]:
        inseam(folder, f"simplify in.onnx -o {name}.onnx --no-verify")
    assert (folder / "out.onnx").read_bytes() == (folder / "again.onnx").read_bytes()
    result = onnx.load(folder / "out.onnx")
    onnx.checker.check_model(result, full_check=True)
    assert result.graph.input == model.graph.input
    assert [info.name for info in result.graph.output] == [info.name for info in model.graph.output]
    assert result.opset_import == model.opset_import
    assert len(result.graph.node) <= len(model.graph.node)
    assert result.ByteSize() <= model.ByteSize() + 4096
    for feeds in calls:
        assert_same_outputs(folder, feeds)
    return result


def assert_same_outputs(folder, feeds):
    for found, expected in zip(runtime(folder / "out.onnx", feeds), runtime(folder / "in.onnx", feeds), strict=True):
        slack = 1e-5 * np.abs(expected[np.isfinite(expected)]).max(initial=0) if expected.dtype == "f4" else 0
        np.testing.assert_allclose(found, expected, rtol=0, atol=min(slack, 1e-3), strict=True)


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("kind", GRAPHS)
def test_the_outputs_stay(tmp_path, kind, is_dynamic):
    opset, nodes = GRAPHS[kind].split(" ", 1) if GRAPHS[kind][0].isdigit() else (17, GRAPHS[kind])
    feeds = operands(nodes, INPUTS)
    model = graph_of(nodes, feeds, "y2 y" if "y2" in nodes else "y", int(opset), **operands(nodes, WEIGHTS))
    for info in [*model.graph.input, *model.graph.output] if is_dynamic else []:
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            dim.dim_param = f"{info.name}{axis}"
    result = checked(tmp_path, model, feeds)
    if "DequantizeLinear(qw" in nodes or "Reciprocal" in nodes:
        assert {"DequantizeLinear", "Reciprocal", "Div"} & set(ops(result))
    if not is_dynamic:
        target = TARGETS[list(GRAPHS).index(kind) % len(TARGETS)]
        inseam(tmp_path, f"fit in.onnx --target {target} -o out.onnx --no-verify --no-advice")
        onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
        assert_same_outputs(tmp_path, feeds)


def test_draws_stay_random_and_apart(tmp_path):
    text = "() => (float[9] y) { a = RandomUniform<shape = [9]>() b = RandomUniform<shape = [9]>() y = Sub(a, b) }"
    assert ops(checked(tmp_path, model_of(text))).count("RandomUniform") == 2


def test_a_weight_can_still_be_overridden(tmp_path):
    text = (
        f"(float[1, 4, 6, 6] x, float[4, 4, 3, 3] w) => (float[1, 4, 4, 4] y) {{ a = Conv(x, w) "
        f"y = {NORM}(a, k, k, k, k) }}"
    )
    feeds = {"x": INPUTS["x"]}
    checked(tmp_path, model_of(text, **operands(text, WEIGHTS)), feeds, feeds | {"w": floats(4, 4, 3, 3)})


def test_a_length_stays_dynamic(tmp_path):
    text = """(float[N, T] m) => (float[T, N] y) {
        s = Shape(m) a = Gather(s, i1) b = Gather(s, i0) turned = Concat<axis = 0>(a, b) y = Reshape(m, turned)
    }"""
    checked(tmp_path, model_of(text, **operands(text, WEIGHTS)), *({"m": floats(n, 7 - n)} for n in [1, 3, 6]))


def test_an_unknown_op_and_all_that_describes_the_model_stay(tmp_path):
    text = """(float[3] v) => (float[3] y) {
        a = my.odd(k3) unread = my.odd(k3) i = Identity(v) b = my.f(i) y = Add(a, b) }
        <domain: "my", opset_import: ["": 17]> f (a) => (b) { b = Abs(a) }"""
    model = model_of(text, k3=WEIGHTS["k3"])
    model.doc_string, model.producer_name, model.graph.node[0].doc_string = "about", "maker", "odd one"
    onnx.helper.set_model_props(model, {"labels": "a,b"})
    result = checked(tmp_path, model)
    assert (ops(result), result.graph.node[0].doc_string) == (["odd", "odd", "f", "Add"], "odd one")
    for each in [model, result]:
        each.ClearField("graph")
    assert result == model


def test_the_external_weight_of_a_loop_is_written_once(tmp_path):
    text = """(float[1024] v, int64 count) => (float[1024] y) {
        i = Identity(v)
        y = Loop(count, "", i) <body = b (int64 at, bool go, float[1024] a) => (bool on, float[1024] o) {
            on = Identity(go) o = Add(a, inner)
        }>
    }"""
    model, feeds = model_of(text), {"v": floats(1024), "count": np.array(2)}
    model.graph.node[1].attribute[0].g.initializer.append(onnx.numpy_helper.from_array(floats(1024), "inner"))
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True, location="data")
    inseam(tmp_path, "simplify in.onnx -o out.onnx --no-verify")
    assert (tmp_path / "out.onnx.data").stat().st_size == 4096
    np.testing.assert_array_equal(runtime(tmp_path / "out.onnx", feeds), runtime(tmp_path / "in.onnx", feeds))
