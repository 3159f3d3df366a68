"""Branches, loops and composites, whose bodies differ from each other and carry values."""

from dataclasses import replace

import numpy as np

from ...differential.draft import Draft, step
from ...differential.graph import Tensor, constant, declared
from ..builder import Graph
from .arithmetic import activation, extreme, sum_or_product
from .movement import reverse

STEPS = [sum_or_product, sum_or_product, activation, extreme, reverse]


@step("fi", weight=3)
def branch(d: Draft, x: Tensor) -> Tensor:
    yes, no = (d.body(x, STEPS) for _ in range(2))
    switch = d.partner(d.one_of((), (1,)), declared((), np.bool_))
    return d.op("IF", switch, x, to=x.dtype, thenSubgraphIndex=yes, elseSubgraphIndex=no)


@step("fi", weight=3)
def loop(d: Draft, x: Tensor) -> Tensor:
    turn, body = declared((), np.int32), d.body(x, STEPS)
    body.inputs.insert(0, turn)
    body.outputs.insert(0, body.op("ADD", turn, d.one_of(1, 1, 2)))
    condition = Graph([turn, replace(x)])
    condition.returning(condition.op(d.one_of("LESS", "LESS_EQUAL"), turn, d.randint(0, 3), to=np.bool_))
    first = constant(d.randint(0, 1)) if d.chance(0.7) else d.graph.input((), np.int32, 0, 3)
    # The runtime keeps to the declared shapes of these results.
    results = d.graph.declare("WHILE", [first, x], [replace(turn), replace(x)], condSubgraphIndex=condition)
    d.graph.ops[-1].options["bodySubgraphIndex"] = body
    for result, samples in zip(results, d.graph.evaluate(d.graph.ops[-1]), strict=True):
        result.samples = samples
    return results[1]


@step("fi")
def composite(d: Draft, x: Tensor) -> Tensor:
    options = {"name": "own.function", "decompositionSubgraphIndex": d.body(x, STEPS), "compositeAttributes": []}
    return d.graph.run("STABLEHLO_COMPOSITE", [x], [x], **options)[0]
