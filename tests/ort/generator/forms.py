"""What differs between opsets, and what many steps share."""

from typing import Any

from ...differential.draft import Draft
from ...differential.graph import Tensor
from ..builder import Graph, longs


def opset(d: Draft) -> int:
    assert isinstance(d.graph, Graph)
    return d.graph.opset


def listed(d: Draft, name: str, x: Tensor, since: int, attribute: str, values: list[int], **options: Any) -> Tensor:
    """An op with a list that is an operand from the opset `since` on, and an attribute before."""
    if opset(d) >= since:
        return d.op(name, x, longs(values), **options)
    return d.op(name, x, **{attribute: values}, **options)


def unsqueeze(d: Draft, x: Tensor, axes: list[int]) -> Tensor:
    if opset(d) < 11:
        axes = [axis % (x.rank + len(axes)) for axis in axes]
    return listed(d, "Unsqueeze", x, 13, "axes", axes)


def reduce(d: Draft, name: str, x: Tensor, axes: list[int], **options: Any) -> Tensor:
    return listed(d, name, x, 13 if name == "ReduceSum" else 18, "axes", axes, **options)


def clip(d: Draft, x: Tensor, low: float, high: float) -> Tensor:
    if opset(d) < 11:
        return d.op("Clip", x, min=float(low), max=float(high))
    return d.op("Clip", x, *(d.filled(bound, x) if d.chance(0.9) else None for bound in (low, high)))


def pad(d: Draft, x: Tensor, amounts: list[int], mode: str = "constant", value: float = 0) -> Tensor:
    if opset(d) < 11:
        return d.op("Pad", x, pads=amounts, mode=mode, value=float(value))
    return d.op("Pad", x, longs(amounts), *([d.filled(value, x)] if value or d.chance(0.5) else []), mode=mode)


def some_axes(d: Draft, rank: int) -> list[int]:
    axes = d.sample(range(rank), d.one_of(1, 1, d.randint(1, rank)))
    return [axis - rank * d.chance(0.4) for axis in axes]
