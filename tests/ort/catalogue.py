"""Calls of the ONNX ops whose operands are too particular to draw at random. An op's results are y, y2 and so on."""

import numpy as np

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.normal(size=shape).astype("f4")


def ints(dtype, *shape, low=0, high=100):
    return RNG.integers(low, high, shape).astype(dtype)


def i32(*values):
    return np.array(values, "i4")


# Two sequences of three tokens, in two heads of 16 features.
INPUTS = {
    **{name: floats(2, 3, 32) for name in "xkv"},
    **{name: floats(2, 2, 4, 16) for name in ["past_k", "past_v"]},
    **{name: floats(2, 1, 4, 16) for name in ["one_k", "one_v"]},
    **{name: floats(2, 3, 16) for name in ["k1", "v1"]},
    **{name: floats(2, 1, 16) for name in ["step_k", "step_v"]},
    **{name: ints("u1", 2, 4, 5, 5, high=256) for name in ["qa", "qb"]},
    "step": floats(2, 1, 32),
    "packed": floats(2, 3, 64),
    "single": floats(1, 3, 64),
    "past": floats(2, 2, 2, 4, 16),
    "flags": i32([1, 1, 0], [1, 0, 0]),
    "flags3": i32(*[[[1, 0, 1], [1, 1, 0], [0, 1, 0]]] * 2),
    "ends": i32(3, 2),
    "spans": i32(3, 2, 1, 0),
    "prompt": i32(2, 2),
    "lasts": i32(4, 2),
    "words": i32([0, 5, 2], [7, 1, 1]),
    "places": np.array([[0, 1, 2], [4, 5, 7]]),
    "places4": np.array([[0, 1, 2, 3], [4, 5, 7, 7]]),
    "scores": floats(2, 2, 3, 3),
    "image": floats(2, 4, 5, 5),
    "grid": floats(2, 3, 4, 2),
    "matrix": floats(3, 32),
    "qx": ints("u1", 2, 3, 32, high=256),
    "qm": ints("u1", 3, 32, high=256),
    "signed": ints("i1", 2, 4, 5, 5, low=-128),
    "choice": floats(2, 4, 5, 5) > 0,
    "lengths": i32(2, 1, 0),
    "theta": floats(2, 2, 3),
    "columns": floats(1, 4, 9),
    "signal": floats(1, 16, 1),
    "boxes": floats(1, 6, 4),
    "ranks": floats(1, 2, 6),
    "logits": floats(3, 8),
    "labels": np.array([0, 7, 2]),
}
WEIGHTS = {
    **{name: floats(32) for name in "bg"},
    **{name: floats(8, 32) for name in ["table", "table2"]},
    **{name: floats(8, 8) for name in ["cos", "sin"]},
    **{f"n{count}": np.int32(count) for count in [3, 4, 5]},
    "w": floats(32, 96) / 6,
    "b96": floats(96),
    "unpadded": i32(2, 2),
    "sinks": floats(2),
    "offset": np.array([2]),
    "filter": floats(4, 4, 3, 3),
    "b4": floats(4),
    "s": np.float32(0.02),
    "t": np.float32(0.05),
    "unit": np.float32(1 / 256),
    "z": np.uint8(120),
    "z0": np.uint8(0),
    "z0i": np.int8(0),
    "zi": np.int8(3),
    # Larger weights would saturate the runtime's sums on some processors.
    "qw": ints("i1", 32, 96, low=-60, high=60),
    "qwt": ints("i1", 96, 32, low=-60, high=60),
    "s96": np.abs(floats(96)) / 100,
    "z96": ints("i1", 96, high=4),
    "c96": ints("i4", 96, high=5000),
    "nibbles": ints("u1", 4, 2, 8, high=256),
    "octets": ints("u1", 4, 2, 16, high=256),
    "block_scales": floats(4, 2) / 10,
    "nibble_zeros": ints("u1", 4, 1, high=256),
    "lw": ints("i1", 2, 32, 16, low=-60, high=60),
    "lr": ints("i1", 2, 4, 16, low=-60, high=60),
    "ls": np.full(2, 0.01, "f4"),
    "lz": np.zeros(2, "i1"),
    "lb": floats(2, 32),
    "fw": floats(2, 16, 32) / 4,
    "fr": floats(2, 16, 4),
    **{f"l{count}": np.array(count) for count in [2, 4, 8]},
    **{f"pair{count}": np.array([count, count]) for count in [2, 4]},
    "grid_shape": np.array([2, 1, 3, 4]),
    "rois": np.array([[0, 0, 3, 3], [1, 0.5, 4, 2]], "f4"),
    "batches": np.array([1, 0]),
    "half": np.float32(0.5),
    "b8": np.abs(floats(8)),
    "qf": ints("i1", 3, 4, 2, 2, low=-60, high=60),
    "c3": ints("i4", 3, high=5000),
}
GROUPED = "GroupQueryAttention<num_heads = 2, kv_num_heads = 1"
INTERLEAVED = "do_rotary = 1, rotary_interleaved = 1"
BOTH_WAYS = 'hidden_size = 4, direction = "bidirectional"'
MICROSOFT_CALLS = f"""
    y = Gelu(x)
    y = BiasGelu(x, b)
    y = FastGelu(x, b)
    y = QuickGelu(x)
    y = FusedMatMul<alpha = 0.5, transA = 1>(x, k)
    y = FusedMatMul<transBatchA = 1, transBatchB = 1, transB = 1>(image, image)
    y = FusedConv<activation = "Relu", pads = [1, 1, 1, 1]>(image, filter, b4, image)
    y = FusedConv<activation = "Clip", activation_params = [0.0, 6.0]>(image, filter)
    y = FusedConv<activation = "HardSigmoid", activation_params = [0.1, 0.5], strides = [2, 2]>(image, filter, b4)
    y = FusedGemm<activation = "LeakyRelu", activation_alpha = 0.1>(matrix, w, b96)
    y = FusedGemm<activation = "Tanh", transB = 1, alpha = 0.1>(matrix, table)
    y = SkipLayerNormalization(x, k, g, b, b)
    y, "", "", y2 = SkipLayerNormalization(x, k, g, b)
    y, "", "", y2 = SkipSimplifiedLayerNormalization<epsilon = 0.1>(x, k, g, b)
    y, y2 = EmbedLayerNormalization(words, flags, table, table2, table, g, b, flags)
    y, y2, y3 = EmbedLayerNormalization(words, "", table, table2, "", g, b, "", words)
    y = Attention<num_heads = 2>(x, w, b96)
    y = Attention<num_heads = 2, scale = 0.1>(x, w, b96, flags)
    y = Attention<num_heads = 2>(x, w, b96, flags3)
    y = Attention<num_heads = 2>(x, w, b96, ends, "", scores)
    y = Attention<num_heads = 2, qkv_hidden_sizes = [24, 24, 48]>(x, w, b96, spans)
    y, y2 = Attention<num_heads = 2, unidirectional = 1>(x, w, b96, "", past)
    y = QAttention<num_heads = 2>(qx, qw, b96, s, s96, flags, z, z96)
    y = MultiHeadAttention<num_heads = 2>(x, k, v, b96, flags, scores)
    y = MultiHeadAttention<num_heads = 2>(x, past_k, past_v, b96)
    y, y2, y3 = MultiHeadAttention<num_heads = 2, unidirectional = 1>(x, k, v, "", "", "", past_k, past_v)
    y, y2, y3 = {GROUPED}>(x, k1, v1, "", "", prompt, n3)
    y, y2, y3 = {GROUPED}, local_window_size = 2, softcap = 0.5>(x, k1, v1, "", "", unpadded, n3)
    y, y2, y3 = {GROUPED}, smooth_softmax = 1, do_rotary = 1>(packed, "", "", one_k, one_v, prompt, n3, cos, sin)
    y, y2, y3 = {GROUPED}, {INTERLEAVED}>(step, step_k, step_v, one_k, one_v, lasts, n5, cos, sin)
    y, y2, y3 = {GROUPED}>(x, k1, v1, "", "", prompt, n3, "", "", "", scores, sinks)
    y = RotaryEmbedding(x, places, cos, sin)
    y = RotaryEmbedding<interleaved = 1>(past_k, offset, cos, sin)
    y = RotaryEmbedding<num_heads = 1, rotary_embedding_dim = 16>(x, places, cos, sin)
    y = MatMulNBits<K = 32, N = 4, block_size = 16>(x, nibbles, block_scales)
    y = MatMulNBits<K = 32, N = 4, block_size = 16>(x, nibbles, block_scales, nibble_zeros, "", b4)
    y = MatMulNBits<K = 32, N = 4, block_size = 16, bits = 8>(x, octets, block_scales)
    y = DynamicQuantizeMatMul(x, qw, s96, z96, b96)
    y = MatMulIntegerToFloat(qx, qw, s, t, z, zi, b96)
    y, y2, y3 = DynamicQuantizeLSTM<{BOTH_WAYS}>(x, lw, lr, lb, "", "", "", "", ls, lz, ls, lz)
    y = QGemm<alpha = 0.5>(qm, s, z, qw, s96, z96, c96)
    y = QGemm<transB = 1>(qm, s, z, qwt, s, zi, "", t, z)
    y = QLinearAdd(qa, s, z, qb, t, z, t, z)
    y = QLinearMul(signed, s, zi, signed, t, zi, t, zi)
    y = QLinearSigmoid(qa, t, z, unit, z0)
    y = QLinearLeakyRelu<alpha = 0.2>(qa, s, z, t, z)
    y = QLinearSoftmax<opset = 13, axis = 1>(qa, s, z, unit, z0)
    y = QLinearSoftmax<opset = 11, axis = 2>(qa, s, z, unit, z0)
    y = QLinearGlobalAveragePool<channels_last = 1>(qa, t, z, s, z)
    y = QLinearAveragePool<kernel_shape = [2, 2], pads = [1, 1, 0, 0]>(qa, s, z, t, z)
    y = QLinearConcat<axis = 1>(t, z, qa, s, z, qb, t, z)
    y = QLinearWhere(choice, qa, s, z, qb, t, z, t, z)
    y = GridSample(image, grid)
"""
STANDARD_CALLS = """
    y = SimplifiedLayerNormalization<axis = -1, epsilon = 0.01>(x, g)
    y = GridSample<padding_mode = "reflection">(image, grid)
    y = GridSample<padding_mode = "reflection", align_corners = 1, mode = "bicubic">(image, grid)
    y = GridSample<padding_mode = "border", mode = "nearest">(image, grid)
    y, y2, y3 = LSTM<hidden_size = 4, direction = "bidirectional">(x, fw, fr, lb, lengths)
"""
NODES = [line.strip().replace("= ", "= com.microsoft.", 1) for line in MICROSOFT_CALLS.strip().splitlines()]
NODES += [line.strip() for line in STANDARD_CALLS.strip().splitlines()]
# The node tests of the `onnx` package check the meanings of these.
LATER_NODES = """
    y = AffineGrid<align_corners = 1>(theta, grid_shape)
    y = Attention<q_num_heads = 2, kv_num_heads = 2, is_causal = 1>(x, k, v)
    y = Attention<q_num_heads = 2, kv_num_heads = 2, softcap = 2.0>(x, k, v, scores)
    y = Attention(past_k, one_k, one_v)
    y = RotaryEmbedding(past_k, cos, sin, places4)
    y = RotaryEmbedding<num_heads = 2, interleaved = 1>(x, cos, sin, places)
    y = CenterCropPad<axes = [2, 3]>(image, pair4)
    y = Col2Im(columns, pair4, pair2)
    y = DFT<onesided = 1>(signal)
    y = STFT(signal, l4, "", l8)
    y = BlackmanWindow(l8)
    y = HammingWindow(l8)
    y = HannWindow<periodic = 0>(l8)
    y = NonMaxSuppression(boxes, ranks, l2, half)
    y = RoiAlign<output_height = 2, output_width = 2, sampling_ratio = 2>(image, rois, batches)
    y = NegativeLogLikelihoodLoss(logits, labels, b8)
    y = SoftmaxCrossEntropyLoss<reduction = "none">(logits, labels)
    y = ConvInteger<pads = [1, 0, 0, 1]>(qa, qf, z)
    y = QLinearConv<strides = [2, 1]>(qa, s, z, qf, s, z0i, t, z, c3)
    y = QLinearMatMul(qx, s, z, qw, s, zi, half, z)
    y = com.microsoft.QuantizeLinear(x, t, z)
    y = com.microsoft.DequantizeLinear(qx, t, z)
"""
