"""How random ONNX graphs are made and tried."""

from dataclasses import replace

import numpy as np

from ..differential.case import Format
from ..differential.graph import Graph, Op, Tensor, constant, declared
from .builder import cast, longs
from .generator import random_graph
from .runtime import checked_and_optimised


def as_body(graph: Graph, inputs: list[Tensor], firsts: list[Tensor]) -> Graph:
    """The graph's ops on tensors of their own, reading its inputs and constants from the graph around them."""
    copies = {x: replace(x) for op in graph.ops for x in op.results}
    ops = [
        Op(op.name, [x and copies.get(x, x) for x in op.operands], [copies[x] for x in op.results], op.options)
        for op in graph.ops
    ]
    body = replace(graph, inputs=inputs, ops=ops)
    results = [body.declare("Identity", [copies.get(x, x)], [replace(x)])[0] for x in [*firsts, *graph.outputs]]
    return body.returning(*results)


def as_both_branches(graph: Graph) -> list[Graph]:
    main = replace(graph, ops=[])
    flat = main.op("Reshape", cast(main, graph.inputs[0], np.float32), longs([-1]))
    switch = main.op("Greater", main.op("Gather", flat, longs(0)), 0.0, to=np.bool_)
    branches = {name: as_body(graph, [], []) for name in ("then_branch", "else_branch")}
    return [main.returning(*main.declare("If", [switch], list(map(replace, graph.outputs)), **branches))]


def as_loop_body(graph: Graph) -> list[Graph]:
    main, goes_on = replace(graph, ops=[]), declared((), np.bool_)
    body = as_body(graph, [declared((), np.int64), goes_on, *map(replace, graph.outputs)], [goes_on])
    zeros = [constant(np.zeros_like(x.samples[0])) for x in graph.outputs]
    return [
        main.returning(*main.declare("Loop", [longs(2), True, *zeros], list(map(replace, graph.outputs)), body=body))
    ]


TARGETS = ["ort-qnn", "ort-webgpu", "ort-nnapi", "ort-coreml"]
TOO_NEW = "CausalConvWithState Expm1 GeGLU GroupedMatMul Log1p LogCumSumExp SwiGLU"
DRAWS = "RandomNormal RandomNormalLike RandomUniform RandomUniformLike"
UNTRIED = dict.fromkeys(TOO_NEW.split(), "ONNX Runtime cannot run it yet") | dict.fromkeys(
    DRAWS.split(), "it is random"
)
ONNX = Format("onnx", TARGETS, random_graph, [as_both_branches, as_loop_body], checked_and_optimised, UNTRIED)
