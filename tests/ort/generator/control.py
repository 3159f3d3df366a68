"""Branches, loops and scans, whose bodies differ from each other and carry values."""

from dataclasses import replace

import numpy as np

from ...differential.draft import Draft, step
from ...differential.graph import Tensor, declared
from ..builder import longs
from .arithmetic import bounded, softmax, sum_or_product

STEPS = [sum_or_product, sum_or_product, sum_or_product, bounded, softmax]
FLAG = declared((), np.bool_)


@step("fi", weight=3)
def branch(d: Draft, x: Tensor) -> Tensor:
    yes, no = (replace(d.body(x, STEPS), inputs=[]) for _ in range(2))
    return d.op("If", d.partner((), FLAG), to=x.dtype, then_branch=yes, else_branch=no)


@step("fi", weight=3)
def loop(d: Draft, x: Tensor) -> Tensor:
    body, turn, goes_on = d.body(replace(x), STEPS), declared((), np.int64), replace(FLAG)
    body.inputs[:0] = [turn, goes_on]
    again = body.op("Less", turn, longs(d.randint(0, 3)), to=np.bool_) if d.chance(0.3) else goes_on
    result = body.op("Add", body.outputs[0], x) if d.chance(0.3) else body.outputs[0]
    collected = [body.op("Neg", result) for _ in range(d.chance(0.4))]
    body.returning(body.op("Identity", again), result, *collected)
    least = len(collected)
    count = longs(d.randint(least, 3)) if d.chance(0.7) else d.graph.input((), np.int64, least, 3)
    return d.choice(d.graph.run("Loop", [count, True, x], [x] * (1 + len(collected)), body=body))


@step("f", weight=2, ranks=range(1, 5))
def scan(d: Draft, x: Tensor) -> Tensor:
    state, row = declared(x.shape[1:]), declared(x.shape[1:])
    body = d.body(state, STEPS)
    body.inputs.append(row)
    total = body.op("Add", body.outputs[0], row)
    body.returning(total, body.op("Tanh", total))
    options = {"num_scan_inputs": 1, "scan_input_directions": [d.randint(0, 1)], "body": body}
    return d.choice(d.graph.run("Scan", [d.partner(state.shape, x), x], [x, x], **options))
