"""Random graphs that LiteRT can run. A seed always gives the same graph."""

from ...differential import graph
from ...differential.draft import TYPES, Draft
from ..builder import Graph
from . import arithmetic, control, layers, movement, rare


def random_graph(seed: int) -> graph.Graph:
    d, modules = Draft(seed, Graph()), [arithmetic, layers, movement, rare, control]
    theme = d.choice([*modules, *modules[:3]])
    letter = d.choice({layers: "ffffqqqqus", rare: "ffffiq", control: "fffi"}.get(theme, "fffffffqqqqqusiilb"))
    like = graph.declared((), TYPES[letter], quant=d.quant(TYPES[letter]) if letter in "qus" else None)
    shape = list(d.shape(d.one_of(0, 1, 2, 2, 3, 3, 4, 4, 4, 4, 5, 5, 6)))
    if theme is layers:
        shape = [d.one_of(1, 1, 2), d.randint(1, 9), d.randint(1, 9), d.randint(1, 8)]
    return d.grow(d.first_input(shape, like), modules, theme)
