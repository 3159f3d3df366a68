from __future__ import annotations

import os
import pathlib
from typing import TYPE_CHECKING, Any, Protocol

from . import _native
from ._errors import UnsupportedError

if TYPE_CHECKING:
    import onnx

Path = str | os.PathLike[str]


class Message(Protocol):
    """An `onnx.ModelProto`, without the need to have that package."""

    def SerializeToString(self) -> bytes: ...


class Model:
    """A .tflite or ONNX model, from a path, the bytes of a file, or an `onnx.ModelProto`. It never changes.

    The files of a model with external data are mapped into memory. They must stay as they are while the model, or any
    made from it, lives.
    """

    def __init__(self, source: Source) -> None:
        self._handle = handle_of(source)

    @property
    def format(self) -> str:
        """`"tflite"` or `"onnx"`."""
        return self._handle.format()

    @property
    def op_count(self) -> int:
        """How many ops it has, in all its graphs."""
        return self._handle.op_count()

    def save(self, path: Path) -> list[pathlib.Path]:
        """Writes the file whole or not at all, as MLIR text if it ends in `.mlir`. Returns it and its data file.

        A mapped file is refused, and so are the targets, rules, arrays and reports of the calls that made the model.
        """
        return self._handle.save(path)

    def to_bytes(self) -> bytes:
        """The contents of its file. External data is taken into that."""
        return self._handle.to_bytes()

    def to_onnx(self) -> onnx.ModelProto:
        """Needs the `onnx` package, and a model under 2 GB."""
        if self.format != "onnx":
            raise UnsupportedError(f"a .{self.format} model is no onnx.ModelProto")
        import onnx

        return onnx.load_from_string(self.to_bytes())

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.to_bytes(),)

    def __repr__(self) -> str:
        return f"<inseam.Model: {self.format}, {self.op_count} ops>"


Source = Model | Path | bytes | bytearray | memoryview | Message


def handle_of(source: Source) -> _native.Model:
    if isinstance(source, Model):
        return source._handle
    if isinstance(source, str | os.PathLike):
        return _native.Model.open(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return _native.Model.from_bytes(bytes(source))
    if hasattr(source, "SerializeToString"):
        return _native.Model.from_bytes(source.SerializeToString())
    raise TypeError(f"a model is a path, bytes, an onnx.ModelProto or an inseam.Model, not {type(source).__name__}")


def model_with(handle: _native.Model) -> Model:
    model = Model.__new__(Model)
    model._handle = handle
    return model
