"""`fit` and `simplify`. Verification is off where a wrong rewrite would otherwise be dropped unseen."""

import numpy as np
import pytest

from ..differential.compare import assert_close
from ..differential.graph import Quant, constant, declared
from . import models
from .builder import SAME, Graph, serialize
from .runtime import Runner, op_names, with_xnnpack
from .trials import TARGETS

CURED = [
    (models.channel_shuffle, "litert-gpu"),
    (models.window_partition, "litert-gpu"),
    (models.packed_attention, "litert-gpu"),
    (models.int64_indices, "litert-gpu"),
    (models.gather_nd, "litert-gpu"),
    (models.shrinking_slices, "litert-gpu"),
    (models.counted_loop, "litert-gpu"),
    (models.float_island, "ethos-u55"),
    (models.float_island, "ethos-u85"),
]


def assert_same_results(original, result, calls):
    before, after, delegated = Runner(original), Runner(result), with_xnnpack(result)
    for inputs in calls:
        expected = before(inputs)
        assert_close(expected, after(inputs))
        assert_close(expected, delegated(inputs))


@pytest.mark.parametrize("command", ["simplify", *(f"fit --target={target}" for target in TARGETS)])
@pytest.mark.parametrize("build", models.STATIC)
def test_outputs_and_interface_stay(desk, build, command):
    graphs, (name, *flags) = build(), command.split()
    original = serialize(*graphs)
    result, _ = desk.rewrite(name, original, *flags, "--no-verify")
    assert_same_results(original, result, graphs[0].calls())
    assert Runner(result).interface() == Runner(original).interface()


@pytest.mark.parametrize(("build", "target"), CURED)
def test_refused_ops_go(desk, build, target):
    graphs = build()
    original = serialize(*graphs)
    result, report = desk.rewrite("fit", original, "--target", target, "--require-whole")
    assert report["before"]["cpu_ops"] > 0
    assert report["verification"]
    assert report["dropped"] == []
    assert_same_results(original, result, graphs[0].calls())


@pytest.mark.parametrize("build", models.STATEFUL)
def test_explicit_state_is_carried_by_the_caller(desk, build):
    graphs = build()
    original = serialize(*graphs)
    result, _ = desk.rewrite("fit", original, "--target=litert-gpu", "--explicit-state", "--require-whole")
    before, after = Runner(original), Runner(result)
    state = [np.zeros(port["shape"], port["dtype"]) for port in after.inputs[1:]]
    assert state
    for inputs in graphs[0].calls():
        output, *state = after(inputs + state)
        assert_close(before(inputs), [output])


@pytest.mark.parametrize("build", models.STATEFUL)
def test_a_stateless_model_starts_afresh(desk, build):
    graphs = build()
    original = serialize(*graphs)
    result, _ = desk.rewrite("fit", original, "--target=litert-gpu", "--stateless", "--require-whole")
    after = Runner(result)
    assert after.interface() == Runner(original).interface()
    for inputs in graphs[0].calls():
        assert_close(Runner(original)(inputs), after(inputs))


def test_a_given_shape_replaces_the_dynamic_batch(desk):
    (graph,) = models.dynamic_batch()
    original = serialize(graph)
    result, _ = desk.rewrite("fit", original, "--target=litert-gpu", "--shape=image=3x3x3x2", "--require-whole")
    assert list(Runner(result).inputs[0]["shape_signature"]) == [3, 3, 3, 2]
    assert_same_results(original, result, [[graph.random((3, 3, 3, 2))]])


@pytest.mark.parametrize("command", ["simplify", "fit --target=xnnpack"])
def test_a_dynamic_batch_stays_dynamic(desk, command):
    (graph,), (name, *flags) = models.dynamic_batch(), command.split()
    original = serialize(graph)
    result, _ = desk.rewrite(name, original, *flags)
    assert_same_results(original, result, graph.calls())
    assert Runner(result).interface() == Runner(original).interface()


@pytest.mark.parametrize("switch", [-1, 1])
def test_a_pinned_input_settles_a_branch(desk, switch):
    graphs = models.branch()
    original = serialize(*graphs)
    result, _ = desk.rewrite("simplify", original, f"--value=inputs_1={switch}")
    assert "IF" not in op_names(result)
    for x, _ in graphs[0].calls():
        assert_close(Runner(original)([x, np.full(1, switch, np.float32)]), Runner(result)([x]))


def test_simplify_folds_a_normalization_into_its_convolution(desk):
    g = Graph()
    x = g.op("TRANSPOSE", g.op("TRANSPOSE", g.input((1, 5, 4, 3)), [0, 3, 1, 2]), [0, 2, 3, 1])
    scaled = g.op("MUL", models.convolution(g, x, 6), g.op("EXP", g.weights(6)))
    original = serialize(g.returning(g.op("RELU", g.op("ADD", scaled, g.weights(6)))))
    result, _ = desk.rewrite("simplify", original)
    assert op_names(result) == ["CONV_2D"]
    assert_same_results(original, result, g.calls())


def thin_convolution(g):
    options = {"padding": SAME, "strideH": 1, "strideW": 2}
    return g.op("CONV_2D", g.input((2, 3, 401, 2)), g.weights(1, 2, 32, 2), g.weights(1), **options)


def patches(g):
    x = g.input((1, 64, 64, 3), np.int8, -128, 127, quant=Quant((0.02,), -7))
    steps = np.random.default_rng(0).integers(-127, 128, (16, 3, 3, 3), np.int8)
    weights, bias = constant(steps), constant(np.arange(16, dtype=np.int32))
    weights.quant, bias.quant = Quant((0.01,), 0), Quant((0.0002,), 0)
    return g.op("CONV_2D", x, weights, bias, padding=SAME, strideH=2, strideW=2, quant=Quant((0.1,), 3))


def large_window(g):
    options = {"padding": SAME, "strideH": 1, "strideW": 1, "depthMultiplier": 1}
    return g.op("DEPTHWISE_CONV_2D", g.input((1, 14, 14, 16)), g.weights(1, 7, 7, 16), g.weights(16), **options)


def long_window_in_float16(g):
    options = {"padding": SAME, "strideH": 1, "strideW": 2, "depthMultiplier": 1}
    stored = [np.random.default_rng(0).normal(size=shape).astype(np.float16) for shape in [(1, 1, 63, 16), (16,)]]
    weights = [g.op("DEQUANTIZE", constant(array), to=np.float32) for array in stored]
    return g.op("DEPTHWISE_CONV_2D", g.input((2, 1, 200, 16)), *weights, **options)


def every_other_channel(g):
    return g.op("TANH", g.op("SLICE", g.op("ABS", g.input((1, 400, 24, 2))), [0, 0, 0, 1], [1, 400, 24, 1]))


@pytest.mark.parametrize(
    ("build", "rule"),
    [
        (every_other_channel, "pick-from-transposed"),
        (thin_convolution, "widen-thin-convolution"),
        (patches, "stride-into-channels"),
        (large_window, "sum-bands-of-window"),
        (long_window_in_float16, "sum-bands-of-window"),
    ],
)
def test_ops_take_the_forms_that_xnnpack_is_fast_on(desk, build, rule):
    g = Graph()
    original = serialize(g.returning(build(g)))
    result, report = desk.rewrite("fit", original, "--target=xnnpack", "--no-verify")
    assert rule in [rewrite["name"] for rewrite in report["rewrites"]]
    for inputs in g.calls():
        assert_close(with_xnnpack(original)(inputs), with_xnnpack(result)(inputs))
    assert desk.rewrite("fit", original, "--target=litert-gpu")[1]["rewrites"] == []


def dynamic_range_depthwise(g):
    weights = constant(np.random.default_rng(0).integers(-127, 128, (1, 5, 5, 96), np.int8))
    weights.quant = Quant((0.01,) * 96, 0, 3)
    options = {"padding": SAME, "strideH": 1, "strideW": 1, "depthMultiplier": 1}
    return g.op("DEPTHWISE_CONV_2D", g.op("TANH", g.input((1, 8, 8, 96))), weights, g.weights(96), **options)


def response_normalization(g):
    return g.op("LOCAL_RESPONSE_NORMALIZATION", g.input((1, 24, 24, 48)), radius=5, bias=1.0, alpha=1.0, beta=0.5)


def shuffled_bytes(g):
    x = g.input((1, 64, 64, 8), np.int8, -128, 127, quant=Quant((0.02,), -7))
    return g.op("GATHER", x, [5, 2, 7, 0, 3, 6, 1, 4], axis=3, quant=x.quant)


def few_rows_of_a_large_input(g):
    return g.op("TANH", g.op("GATHER", g.op("ABS", g.input((1, 64, 64, 8))), [0, 2, 3], axis=1))


@pytest.mark.parametrize(
    "build", [dynamic_range_depthwise, response_normalization, shuffled_bytes, few_rows_of_a_large_input]
)
def test_an_op_stays_on_the_cpu_where_xnnpack_would_be_slower(desk, build):
    g = Graph()
    original = serialize(g.returning(build(g)))
    result, _ = desk.rewrite("fit", original, "--target=xnnpack", "--max-growth=100")
    assert op_names(result) == op_names(original)
    _, report = desk.rewrite("fit", original, "--target=xnnpack", "--objective=placement", "--max-growth=100")
    assert report["after"]["cpu_ops"] < report["before"]["cpu_ops"]


def computed_depthwise_filter(g):
    options = {"padding": SAME, "strideH": 1, "strideW": 1, "depthMultiplier": 1}
    weights = g.op("RESHAPE", g.op("TANH", g.input((3, 3, 48, 1))), [1, 3, 3, 48])
    return g.op("DEPTHWISE_CONV_2D", g.input((1, 44, 44, 48)), weights, g.weights(48), **options)


def test_a_computed_depthwise_filter_is_not_made_a_grouped_one(desk):
    g = Graph()
    result, _ = desk.rewrite("fit", serialize(g.returning(computed_depthwise_filter(g))), "--target=xnnpack")
    assert "DEPTHWISE_CONV_2D" in op_names(result)


def test_moves_are_composed_for_latency_only_where_that_is_no_slower(desk):
    g = Graph()
    x = g.input((1, 44, 44, 48), np.int8, -128, 127, quant=Quant((0.02,), -7))
    moves = [("TRANSPOSE", [0, 3, 1, 2]), ("RESHAPE", [2, 24, 1936]), ("TRANSPOSE", [1, 0, 2])]
    for op, argument in [*moves, ("RESHAPE", [1, 48, 44, 44]), ("TRANSPOSE", [0, 2, 3, 1])]:
        x = g.op(op, x, argument, quant=x.quant)
    original = serialize(g.returning(x))
    fast, report = desk.rewrite("fit", original, "--target=xnnpack")
    simple, other = desk.rewrite("fit", original, "--target=xnnpack", "--objective=placement")
    assert op_names(simple).count("TRANSPOSE") == 1 < op_names(fast).count("TRANSPOSE")
    times = [it["estimated_microseconds"] for it in (report["after"], report["before"], other["after"])]
    assert times == sorted(times)
    assert_same_results(original, fast, g.calls())


@pytest.mark.parametrize(("channels", "is_convolved", "transposes"), [(8, False, 2), (256, False, 0), (8, True, 0)])
def test_transposes_stay_around_a_pad_only_if_it_would_copy_short_pixels(desk, channels, is_convolved, transposes):
    g = Graph()
    planes = g.op("TRANSPOSE", g.op("ABS", g.input((1, 64, 64, channels))), [0, 3, 1, 2])
    padded = g.op("TRANSPOSE", g.op("PAD", planes, [[0, 0], [0, 0], [1, 1], [1, 1]]), [0, 2, 3, 1])
    end = models.convolution(g, padded, 16) if is_convolved else g.op("TANH", padded)
    result, _ = desk.rewrite("fit", serialize(g.returning(end)), "--target=xnnpack")
    assert op_names(result).count("TRANSPOSE") == transposes


def branch_with_weights(then_side):
    g, then, otherwise = Graph(), Graph(), Graph()
    then.returning(then_side(then, then.input((1, 512)), then.input((64, 512)), then.input((64,))))
    x, _, bias = otherwise.input((1, 512)), otherwise.input((64, 512)), otherwise.input((64,))
    otherwise.returning(otherwise.op("ADD", otherwise.op("SLICE", x, [0, 0], [1, 64]), bias))
    switch = g.input((), np.bool_)
    switch.samples = [np.array(value) for value in (True, False, True)]
    operands = [switch, g.input((1, 512)), g.weights(64, 512), g.weights(64)]
    results = g.declare("IF", operands, [declared((1, 64))], thenSubgraphIndex=1, elseSubgraphIndex=2)
    return serialize(g.returning(*results), then, otherwise), g.calls()


def layer(g, x, weights, bias):
    return g.op("FULLY_CONNECTED", x, weights, bias)


def sums_of_weights(g, _, weights, bias):
    return g.op("RESHAPE", g.op("ADD", g.op("SUM", weights, [1]), bias), [1, 64])


@pytest.mark.parametrize(("then_side", "moves"), [(layer, True), (sums_of_weights, False)])
def test_weights_move_into_a_branch_whose_result_stays_variable(desk, then_side, moves):
    original, calls = branch_with_weights(then_side)
    result, report = desk.rewrite("fit", original, "--target=xnnpack")
    assert ("narrow-captures" in [rewrite["name"] for rewrite in report["rewrites"]]) == moves
    assert report["after"]["cpu_ops"] == 1
    assert_same_results(original, result, calls)


def test_a_product_is_not_moved_to_xnnpack_to_pack_its_matrix_in_every_call(desk):
    g = Graph()
    x = g.op("FULLY_CONNECTED", g.op("TANH", g.input((1, 1536))), g.input((64, 1536)), None)
    result, _ = desk.rewrite("fit", serialize(g.returning(g.op("TANH", x))), "--target=xnnpack")
    assert op_names(result) == ["TANH", "FULLY_CONNECTED", "TANH"]


@pytest.mark.parametrize(("size", "zero"), [(2, -128), (2, 40), (3, -128), (3, 0), (3, 127)])
def test_an_average_of_bytes_is_the_same_in_xnnpack(desk, size, zero):
    g, quant = Graph(), Quant((0.0371,), zero)
    options = {"padding": SAME, "strideH": 1, "strideW": 1, "filterHeight": size, "filterWidth": size}
    x = g.input((1, 12, 12, 256), np.int8, -128, 127, quant=quant)
    original = serialize(g.returning(g.op("AVERAGE_POOL_2D", x, quant=quant, **options)))
    result, report = desk.rewrite("fit", original, "--target=xnnpack", "--exact", "--max-growth=9")
    assert report["after"]["cpu_ops"] == 0
    near_ties = np.minimum(np.arange(-128, 128) + np.random.default_rng(0).integers(0, 2, (1, 12, 12, 256)), 127)
    for inputs in [[near_ties.astype(np.int8)], *g.calls()]:
        np.testing.assert_array_equal(with_xnnpack(result)(inputs), Runner(original)(inputs))


@pytest.mark.parametrize("scale", [0.031, 0.0627, 0.13])
def test_a_hard_swish_of_bytes_is_the_same_in_xnnpack(desk, scale):
    g = Graph()
    x = g.input((64, 256), np.int8, -128, 127, quant=Quant((scale,), 9))
    original = serialize(g.returning(g.op("HARD_SWISH", x, quant=Quant((scale * 0.487,), -117))))
    result, report = desk.rewrite("fit", original, "--target=xnnpack", "--exact", "--max-growth=9")
    assert report["after"]["cpu_ops"] == 0
    every = [np.tile(np.arange(-128, 128, dtype=np.int8), (64, 1))]
    np.testing.assert_array_equal(with_xnnpack(result)(every), Runner(original)(every))


def test_a_loop_too_long_to_unroll_is_priced_for_all_its_trips(desk):
    def fitted(trips):
        g, condition, body = Graph(), Graph(), Graph()
        count, _, _ = condition.input((), np.int32), condition.input((), np.int32), condition.input((64, 64))
        condition.returning(condition.op("LESS", count, trips, to=np.bool_))
        count, step, carried = body.input((), np.int32), body.input((), np.int32), body.input((64, 64))
        for _ in range(40):
            carried = body.op("TANH", carried)
        body.returning(body.op("ADD", count, step), step, carried)
        results = [declared((), np.int32), declared((), np.int32), declared((64, 64))]
        g.declare("WHILE", [0, 1, g.input((64, 64))], results, condSubgraphIndex=1, bodySubgraphIndex=2)
        original = serialize(g.returning(results[2]), condition, body)
        result, report = desk.rewrite("fit", original, "--target=xnnpack", "--no-verify")
        assert "WHILE" in op_names(result)
        return report["after"]["estimated_microseconds"]

    assert fitted(3000) == pytest.approx(3 * fitted(1000), rel=0.01)
