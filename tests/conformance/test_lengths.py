"""Dynamic lengths may differ whatever their names, and may be zero."""

import numpy as np
import pytest

from .support import floats, model_of, ops, simplified

LISTS = {"zero": np.array([0]), "one": np.array([1]), "two": np.array([2]), "four": np.array([4])}


def names(model):
    ports = [*model.graph.input, *model.graph.output]
    return [[dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim] for port in ports]


def test_axes_of_one_name_may_differ_and_keep_that_name(tmp_path):
    model = model_of(
        """(float[n, n] x, float[n] z) => (float[n, n] y, float[n] w) {
            s = Shape(x)  t = Shape(z)  rows = Slice(s, zero, one)  columns = Slice(s, one, two)
            turned = Concat<axis = 0>(columns, rows)  y = Reshape(x, turned)
            f = Cast<to = 1>(rows)  w = Expand(f, t)
        }""",
        **LISTS,
    )
    result = simplified(tmp_path, model, {"x": floats(2, 3), "z": floats(5)}, flags="--no-verify")
    assert names(result) == names(model)


@pytest.mark.parametrize(("joining", "shapes"), [("Concat<axis = 1>(x, z)", 1), ("Add(x, z)", 2)])
def test_only_an_op_that_needs_equal_lengths_proves_them(tmp_path, joining, shapes):
    model = model_of(
        f"""(float[a, 2] x, float[b, 2] z) => (float[?, ?] y, float[?, ?] u, float[?, ?] v) {{
            y = {joining}  s = Shape(x)  t = Shape(z)  u = Expand(p, s)  v = Expand(q, t)
        }}""",
        p=floats(1),
        q=floats(1),
    )
    feeds = {"x": floats(3, 2), "z": floats(3 if shapes == 1 else 1, 2)}
    assert ops(simplified(tmp_path, model, feeds, flags="--no-verify")).count("Shape") == shapes


@pytest.mark.parametrize(("rest", "expected"), [("k", ["Flatten"]), ("k, one", None)])
def test_a_reshape_still_takes_an_empty_batch(tmp_path, rest, expected):
    rank = ", ".join("?" * (2 + rest.count(",")))
    model = model_of(
        f"""(float[n, t, 4] x) => (float[{rank}] y) {{
            s = Shape(x)  n = Slice(s, zero, one)  t = Slice(s, one, two)  k = Mul(t, four)
            c = Concat<axis = 0>(n, {rest})  y = Reshape(x, c)
        }}""",
        **LISTS,
    )
    calls = [{"x": floats(*shape, 4)} for shape in [(2, 3), (0, 3), (2, 0)]]
    result = simplified(tmp_path, model, *calls, flags="--no-verify")
    assert ops(result) == expected if expected else "Shape" in ops(result)


def test_a_stale_declaration_is_not_taken_for_a_length(tmp_path):
    model = model_of(
        """(float[n, 4] x) => (float[?, 4] y) <float[1, 4] t> {
            t = Tanh(x)  s = Shape(t)  f = Cast<to = 1>(s)  n = Slice(f, zero, one)  y = Div(x, n)
        }""",
        **LISTS,
    )
    assert "Shape" in ops(simplified(tmp_path, model, {"x": floats(3, 4)}, flags="--no-verify"))
