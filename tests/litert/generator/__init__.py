"""Random graphs that LiteRT can run. A seed always gives the same graph."""

import numpy as np

from ..builder import Graph, Tensor, declared
from . import arithmetic, layers, movement
from .draft import MAX_ELEMENTS, STEPS, TYPES, Draft, Step, Unsuitable, real_values, require

DYNAMIC_PERIOD = 5


def extend(d: Draft, steps: list[Step], x: Tensor) -> Tensor | None:
    """Adds a few ops after `x`, or leaves the graph as it is."""
    inputs, ops = len(d.graph.inputs), len(d.graph.ops)
    try:
        last = d.choice(steps)(d, x)
        for result in (result for op in d.graph.ops[ops:] for result in op.results):
            require(all(each.ndim == result.rank <= 6 and 0 < each.size <= MAX_ELEMENTS for each in result.samples))
            require(np.abs(real_values(result)).max() < (1e5 if result.dtype.kind == "f" else 2**30))
        return last
    except (Unsuitable, RuntimeError, ValueError):  # The last two are how LiteRT refuses an op.
        del d.graph.inputs[inputs:], d.graph.ops[ops:]
        return None


def random_graph(seed: int) -> Graph:
    d = Draft(seed)
    graph, theme = d.graph, d.one_of(arithmetic, layers, movement)
    steps = STEPS + 8 * [each for each in STEPS if each.__module__ == theme.__name__]
    letter = d.choice("ffqqu" if theme is layers else "fffffqqqqquuiilb")
    like = declared((), TYPES[letter], quant=d.quant(TYPES[letter]) if letter in "qu" else None)
    shape = list(d.shape(d.one_of(0, 1, 2, 2, 3, 3, 4, 4, 4, 4, 5, 5, 6)))
    if theme is layers:
        shape = [d.one_of(1, 1, 2), d.randint(1, 9), d.randint(1, 9), d.randint(1, 8)]
    if shape and seed % DYNAMIC_PERIOD == 0:
        shape[d.one_of(0, d.axis(len(shape)))] = -1
    last, size = d.input(tuple(shape), like), d.randint(4, 20)
    while len(graph.ops) < size:
        tensors = graph.inputs + [x for op in graph.ops for x in op.results if x.dtype != np.float16]
        last = extend(d, steps, last if d.chance(0.9) else d.choice(tensors)) or last
    read = {x for op in graph.ops for x in op.reads()}
    outputs = [x for op in graph.ops for x in op.results if d.chance(0.1 if x in read else 0.9) or x is last]
    outputs += [x for x in graph.inputs if d.chance(0.04)]
    return graph.returning(*d.sample(outputs, len(outputs)))
