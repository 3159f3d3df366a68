"""Keyword arguments, and the flags of the command that they stand for."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from ._model import Path

RawArray = tuple[str, str, tuple[int, ...], bytes]


class VerifyOptions(TypedDict, total=False):
    shapes: Mapping[str, Sequence[int]] | None
    values: Mapping[str, float | Sequence[float]] | None
    ranges: Mapping[str, tuple[float, float]] | None
    inputs: Mapping[str, Any] | Path | None
    tolerance: float | None
    exact: bool
    stateless: bool
    explicit_state: bool
    threads: int | None


class RewriteOptions(VerifyOptions, total=False):
    approximate: bool
    verify: bool
    rules: Path | Sequence[Path] | None
    skip_rules: str | Sequence[str] | None
    keep: str | Sequence[str] | None
    max_runtime_version: str | None
    opset: int | None


class FitOptions(RewriteOptions, total=False):
    objective: Literal["latency", "placement"] | None
    advice: bool


class SimplifyOptions(RewriteOptions, total=False):
    keep_signatures: str | Sequence[str] | None
    remove_qdq: Literal["inner", "all"] | None
    freeze_initializers: bool


# Keywords that name each input, and the flags that are repeated for them.
BY_INPUT = {"shapes": "shape", "values": "value", "ranges": "range"}
PLURALS = BY_INPUT | {"skip_rules": "skip-rule", "keep_signatures": "keep-signature"}
ON_BY_DEFAULT = {"verify", "advice"}


def known(given: Mapping[str, Any], kind: type) -> Mapping[str, Any]:
    """The command has more flags than the package promises."""
    if unknown := sorted(given.keys() - kind.__annotations__.keys()):
        raise TypeError(
            f"unexpected keyword argument {unknown[0]!r}; the options are {', '.join(kind.__annotations__)}"
        )
    return given


def encoded(**options: Any) -> tuple[list[str], list[RawArray] | None]:
    arrays = options.pop("inputs") if isinstance(options.get("inputs"), Mapping) else None
    flags = [flag for keyword, value in options.items() for flag in flags_for(keyword, value)]
    return flags, None if arrays is None else [raw_array(name, array) for name, array in arrays.items()]


def flags_for(keyword: str, value: Any) -> list[str]:
    name = PLURALS.get(keyword, keyword.replace("_", "-"))
    if value is None:
        return []
    if keyword in ON_BY_DEFAULT:
        return [] if value else [f"--no-{name}"]
    if keyword in BY_INPUT:
        if not isinstance(value, Mapping):
            raise TypeError(f"{keyword} is a dict from the names of inputs, not {type(value).__name__}")
        return [f"--{name}={key}=[{numbers(entry)}]" for key, entry in value.items()]
    if isinstance(value, bool):
        return [f"--{name}"] if value else []
    items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return [f"--{name}={os.fspath(item) if isinstance(item, os.PathLike) else item}" for item in items]


def numbers(value: Any) -> str:
    plain = value.tolist() if hasattr(value, "tolist") else value
    return ",".join(map(numbers, plain)) if isinstance(plain, list | tuple | range) else str(plain)


def raw_array(name: str, data: Any) -> RawArray:
    import numpy

    array = numpy.asarray(data)
    return name, array.dtype.name, array.shape, array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
