"""Forms on which ONNX Runtime departs from the specification have no meaning, and their neighbours keep theirs."""

import numpy as np
import onnx
import pytest

from .support import assert_close, floats, graph_of, inseam, interpreted, operands, runtime

UNSUPPORTED = 3
INPUTS = {
    "row": floats(1, 2, 8),
    "image": floats(1, 1, 4, 4),
    "keys": floats(1, 5, 8),
    "wide": floats(1, 2, 16),
    "past": floats(1, 1, 3, 8),
    "query": floats(1, 1, 1, 8),
    "theta": floats(1, 2, 3),
}
WEIGHTS = {
    **{name: [value] for name, value in {"back": -1, "two": 2, "greatest": 2**63 - 1, "least": -(2**63)}.items()},
    **{name: np.array([1, 1, scale, scale], "f4") for name, scale in {"slightly": 1.2, "visibly": 1.3}.items()},
    **{f"table{width}": floats(8, width) for width in (2, 4, 8)},
    "taps": floats(1, 2, 1),
    "last": np.array([1], "i4"),
    "total": np.int32(2),
    "scattered": [[3, 6]],
    "following": [[3, 4]],
    "line": [1, 1, 1, 3],
    "plane": [1, 1, 2, 3],
}
GROUPED = "com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1, do_rotary = 1>"
# A node, then what fills its gap to give a form without a meaning, and one with.
FORMS = [
    ("y = Slice(row, back, @, two, back)", "greatest", "least"),
    ('y = Conv<auto_pad = "SAME_UPPER", strides = [@]>(row, taps)', "4", "2"),
    ('y = MaxPool<auto_pad = "SAME_UPPER", kernel_shape = [2], dilations = [@]>(row)', "2", "1"),
    ('y = Resize(image, "", @)', "slightly", "visibly"),
    ("y, i = TopK<sorted = @>(row, two)", "0", "1"),
    ("y = AffineGrid<align_corners = 1>(theta, @)", "line", "plane"),
    ('y, k, v = Attention<is_causal = 1>(query, @, @, "", past, past)', "past", "query"),
    ("y = com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>(row, @, @)", "keys", "row"),
    (f'y, k, v = {GROUPED}(wide, wide, wide, "", "", last, total, table8, table8, @)', "scattered", "following"),
    (
        "y = com.microsoft.RotaryEmbedding<num_heads = 1, rotary_embedding_dim = 4>(row, following, @, @)",
        "table4",
        "table2",
    ),
]


@pytest.mark.parametrize(("node", "disputed", "agreed"), FORMS)
def test_only_the_disputed_form_has_no_meaning(tmp_path, node, disputed, agreed):
    for name, filling in [("disputed", disputed), ("agreed", agreed)]:
        text = node.replace("@", filling)
        feeds, outputs = operands(text, INPUTS), text.split("=")[0].replace(",", "")
        onnx.save(graph_of(text, feeds, outputs, opset=23, **operands(text, WEIGHTS)), tmp_path / f"{name}.onnx")
    inseam(tmp_path, "run disputed.onnx", code=UNSUPPORTED)
    assert_close(interpreted(tmp_path, "agreed.onnx", feeds), runtime(tmp_path / "agreed.onnx", feeds))
