"""Ways to make a model of a graph. Each has the graph's inputs and gives its outputs."""

from dataclasses import replace

import numpy as np

from ..differential import graph as any_format
from ..differential.graph import constant, declared
from .builder import RESOURCE, Graph


def as_both_branches(graph: any_format.Graph) -> list[any_format.Graph]:
    main, first = Graph(graph.inputs), graph.inputs[0]
    corner = main.op("SLICE", main.op("RESHAPE", first, [-1]), [0], [1])
    switch = main.op("EQUAL", corner, constant(corner.samples[0], quant=corner.quant), to=np.bool_)
    results = main.declare(
        "IF", [switch, *graph.inputs], list(map(replace, graph.outputs)), thenSubgraphIndex=1, elseSubgraphIndex=2
    )
    return [main.returning(*results), graph, graph]


def as_loop_body(graph: any_format.Graph) -> list[any_format.Graph]:
    count, results = declared((), np.int32), list(map(replace, graph.outputs))
    state = [count, *graph.inputs, *results]
    main, condition, body = Graph(graph.inputs), Graph(state), Graph(state, list(graph.ops))
    condition.returning(condition.op("LESS", count, 2, to=np.bool_))
    body.returning(body.op("ADD", count, 1), *graph.inputs, *graph.outputs)
    zeros = [constant(np.zeros_like(x.samples[0]), quant=x.quant) for x in results]
    finals = [*map(replace, state[: -len(results)]), *results]
    main.declare("WHILE", [0, *graph.inputs, *zeros], finals, condSubgraphIndex=1, bodySubgraphIndex=2)
    return [main.returning(*results), condition, body]


def through_variables(graph: any_format.Graph) -> list[any_format.Graph]:
    """Each output is stored over an initial value, and read back."""
    main, start, results = Graph(graph.inputs), Graph(), []
    main.declare("CALL_ONCE", [], [], initSubgraphIndex=1)
    main.ops += graph.ops
    for position, x in enumerate(graph.outputs):
        for each, value in [(start, constant(np.zeros_like(x.samples[0]), quant=x.quant)), (main, x)]:
            handle = each.declare("VAR_HANDLE", [], [declared((), RESOURCE)], container="", sharedName=f"v{position}")
            each.declare("ASSIGN_VARIABLE", [*handle, value], [])
        results += main.declare("READ_VARIABLE", handle, [replace(x)])
    return [main.returning(*results), start]
