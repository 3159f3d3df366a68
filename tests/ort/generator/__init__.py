"""Random graphs that ONNX Runtime can run. A seed always gives the same graph."""

from random import Random

from ...differential import graph
from ...differential.draft import TYPES, Draft
from ..builder import Graph
from . import arithmetic, control, layers, movement, rare

OPSETS = [9, 10, 11, 11, 12, 13, 13, 13, 14, 16, 17, 17, 18, 19, 20, 21, 21, 23, 24, 26, 28]


def random_graph(seed: int) -> graph.Graph:
    d, modules = (
        Draft(seed, Graph(opset=Random(f"opset {seed}").choice(OPSETS))),
        [arithmetic, layers, movement, rare, control],
    )
    theme = d.choice([*modules, *modules[:3]])
    like = graph.declared((), TYPES[d.choice("f" if theme is layers else "ffffffillb")])
    shape = list(d.shape(d.one_of(0, 1, 2, 2, 3, 3, 4, 4, 4, 4, 5, 5, 6)))
    if theme is layers:
        shape = [d.one_of(1, 1, 2), d.one_of(1, 2, 3, 4, 8), *(d.randint(1, 9) for _ in range(d.one_of(0, 1, 2, 2)))]
    return d.grow(d.first_input(shape, like), modules, theme)
