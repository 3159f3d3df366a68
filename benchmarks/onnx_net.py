"""Writes ONNX models. Large weights go straight to a data file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from .net import Net, Shape, Tensor


class OnnxNet(Net):
    extension = "onnx"

    def __init__(self, data: BinaryIO | None = None) -> None:
        super().__init__()
        self.data, self.count = data, 0
        self.graph = onnx.GraphProto(name="benchmark")

    def fresh(self, shape: Shape) -> Tensor:
        self.count += 1
        return Tensor(self.count, shape)

    def op(self, op: str, operands: Sequence[Tensor], shape: Shape, **attributes: Any) -> Tensor:
        result = self.fresh(shape)
        self.graph.node.append(helper.make_node(op, [name(x) for x in operands], [name(result)], **attributes))
        return result

    def input(self, shape: Shape) -> Tensor:
        self.graph.input.append(port(x := self.fresh(shape)))
        return x

    def constant(self, values: NDArray[Any]) -> Tensor:
        x = self.fresh(values.shape)
        if self.data is None or values.nbytes < 1 << 20:
            self.graph.initializer.append(numpy_helper.from_array(values, name(x)))
            return x
        stored = self.graph.initializer.add(name=name(x), dims=x.shape, data_type=onnx.TensorProto.FLOAT)
        stored.data_location = onnx.TensorProto.EXTERNAL
        place = {"location": Path(self.data.name).name, "offset": self.data.tell(), "length": values.nbytes}
        for key, value in place.items():
            stored.external_data.add(key=key, value=str(value))
        self.data.write(values.data)
        return x

    def map(self, op: str, *operands: Tensor) -> Tensor:
        return self.op(op.title(), operands, operands[0].shape)

    def mean(self, x: Tensor) -> Tensor:
        return self.op("ReduceMean", [x], (*x.shape[:-1], 1), axes=[-1])

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return self.op("Reshape", [x, self.constant(np.array(shape))], shape)

    def transpose(self, x: Tensor, order: Shape) -> Tensor:
        return self.op("Transpose", [x], tuple(x.shape[axis] for axis in order), perm=order)

    def unstack(self, x: Tensor) -> list[Tensor]:
        return [self.op("Gather", [x, self.constant(np.array(at))], x.shape[1:]) for at in range(x.shape[0])]

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        return self.op("Concat", parts, (*parts[0].shape[:-1], sum(x.shape[-1] for x in parts)), axis=-1)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return self.op("MatMul", [a, b], (*a.shape[:-1], b.shape[-1]))

    def dense(self, x: Tensor, units: int) -> Tensor:
        product = self.matmul(x, self.constant(self.weights((x.shape[-1], units), x.shape[-1])))
        return self.map("add", product, self.constant(self.weights((units,), 100)))

    def conv(self, x: Tensor, channels: int | None, size: int, stride: int = 1) -> Tensor:
        """Between transposes, as converters leave it."""
        batch, height, width, depth = x.shape
        groups, channels = (1, channels) if channels else (depth, depth)
        weights = self.weights((channels, depth // groups, size, size), depth // groups * size * size)
        operands = [self.transpose(x, (0, 3, 1, 2)), self.constant(weights), self.constant(self.weights((channels,)))]
        shape = (batch, channels, -(-height // stride), -(-width // stride))
        y = self.op("Conv", operands, shape, group=groups, strides=[stride] * 2, pads=[size // 2] * 4)
        return self.transpose(self.op("Relu", [y], shape), (0, 2, 3, 1))

    def save(self, output: Tensor, path: Path) -> None:
        self.graph.output.append(port(output))
        onnx.save(helper.make_model(self.graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def name(x: Tensor) -> str:
    return f"t{x.index}"


def port(x: Tensor) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name(x), onnx.TensorProto.FLOAT, x.shape)
