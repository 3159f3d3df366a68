"""Writes .tflite models, in floats or in int8. Large weights go straight to the file, past the FlatBuffer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from .net import Net, Shape, Tensor

ROOM_FOR_GRAPH = 1 << 23
ACTIVATION_SCALE = 1 / 32


def table(kind: str, /, **fields: Any) -> Any:
    made = getattr(schema, kind + "T")()
    vars(made).update(fields)
    return made


class TfliteNet(Net):
    extension = "tflite"

    def __init__(self, data: BinaryIO | None = None, is_quantized: bool = False) -> None:
        """`data` is the file that the model will be saved to."""
        super().__init__()
        self.data, self.scale = data, ACTIVATION_SCALE if is_quantized else None
        self.graph = table("SubGraph", tensors=[], operators=[], inputs=[])
        self.buffers = [table("Buffer")]
        self.codes: dict[str, int] = {}
        if data:
            data.seek(ROOM_FOR_GRAPH)

    def tensor(self, shape: Shape, dtype: str, scale: float | None, buffer: int = 0) -> Tensor:
        index, kind = len(self.graph.tensors), getattr(schema.TensorType, dtype.upper())
        quantization = table("QuantizationParameters", scale=[scale], zeroPoint=[0]) if scale else None
        fields = {"name": f"t{index}", "shape": shape, "type": kind, "buffer": buffer, "quantization": quantization}
        self.graph.tensors.append(table("Tensor", **fields))
        return Tensor(index, shape)

    def activation(self, shape: Shape) -> Tensor:
        return self.tensor(shape, "int8" if self.scale else "float32", self.scale)

    def stored(self, values: NDArray[Any], scale: float | None = None) -> Tensor:
        if self.data and values.nbytes >= 1 << 20:
            self.buffers.append(table("Buffer", offset=self.data.tell(), size=values.nbytes))
            self.data.write(values.data)
        else:
            self.buffers.append(table("Buffer", data=np.frombuffer(values.tobytes(), np.uint8)))
        return self.tensor(values.shape, values.dtype.name, scale, len(self.buffers) - 1)

    def ops(self, op: str, operands: Sequence[Tensor], shapes: Sequence[Shape], options: Any = None) -> list[Tensor]:
        results = [self.activation(shape) for shape in shapes]
        kind = getattr(schema.BuiltinOptions, type(options).__name__[:-1]) if options else 0
        made = table("Operator", inputs=[x.index for x in operands], outputs=[x.index for x in results])
        made.opcodeIndex = self.codes.setdefault(op, len(self.codes))
        made.builtinOptionsType, made.builtinOptions = kind, options
        self.graph.operators.append(made)
        return results

    def op(self, op: str, operands: Sequence[Tensor], shape: Shape, options: Any = None) -> Tensor:
        return self.ops(op, operands, [shape], options)[0]

    def layer(self, shape: Shape, fan_in: int, units: int) -> list[Tensor]:
        """Its weights and its bias."""
        weights, bias = self.weights(shape, fan_in), self.weights((units,), 100)
        if not self.scale:
            return [self.stored(weights), self.stored(bias)]
        scale = float(np.abs(weights).max()) / 127
        steps = [(weights, scale, np.int8), (bias, scale * self.scale, np.int32)]
        return [self.stored(np.round(values / step).astype(dtype), step) for values, step, dtype in steps]

    def input(self, shape: Shape) -> Tensor:
        self.graph.inputs.append((x := self.activation(shape)).index)
        return x

    def constant(self, values: NDArray[np.float32]) -> Tensor:
        return self.stored(np.round(values / self.scale).astype(np.int8) if self.scale else values, self.scale)

    def map(self, op: str, *operands: Tensor) -> Tensor:
        options = table("SoftmaxOptions", beta=1.0) if op == "softmax" else None
        options = table(f"{op.title()}Options") if len(operands) == 2 else options
        return self.op(op.upper(), operands, operands[0].shape, options)

    def mean(self, x: Tensor) -> Tensor:
        axis = self.stored(np.array([len(x.shape) - 1], np.int32))
        return self.op("MEAN", [x, axis], (*x.shape[:-1], 1), table("ReducerOptions", keepDims=True))

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return self.op("RESHAPE", [x, self.stored(np.array(shape, np.int32))], shape)

    def transpose(self, x: Tensor, order: Shape) -> Tensor:
        shape = tuple(x.shape[axis] for axis in order)
        return self.op("TRANSPOSE", [x, self.stored(np.array(order, np.int32))], shape)

    def unstack(self, x: Tensor) -> list[Tensor]:
        return self.ops("UNPACK", [x], [x.shape[1:]] * x.shape[0], table("UnpackOptions", num=x.shape[0]))

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        shape = (*parts[0].shape[:-1], sum(x.shape[-1] for x in parts))
        return self.op("CONCATENATION", parts, shape, table("ConcatenationOptions", axis=len(shape) - 1))

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return self.op("BATCH_MATMUL", [a, b], (*a.shape[:-1], b.shape[-1]), table("BatchMatMulOptions"))

    def dense(self, x: Tensor, units: int) -> Tensor:
        operands = [x, *self.layer((units, x.shape[-1]), x.shape[-1], units)]
        return self.op(
            "FULLY_CONNECTED", operands, (*x.shape[:-1], units), table("FullyConnectedOptions", keepNumDims=True)
        )

    def conv(self, x: Tensor, channels: int | None, size: int, stride: int = 1) -> Tensor:
        batch, height, width, depth = x.shape
        shape = (batch, -(-height // stride), -(-width // stride), channels or depth)
        window = {"strideH": stride, "strideW": stride, "fusedActivationFunction": schema.ActivationFunctionType.RELU}
        if channels:
            layer = self.layer((channels, size, size, depth), size * size * depth, channels)
            return self.op("CONV_2D", [x, *layer], shape, table("Conv2DOptions", **window))
        options = table("DepthwiseConv2DOptions", depthMultiplier=1, **window)
        return self.op(
            "DEPTHWISE_CONV_2D", [x, *self.layer((1, size, size, depth), size * size, depth)], shape, options
        )

    def save(self, output: Tensor, path: Path) -> None:
        self.graph.outputs = [output.index]
        numbers = [getattr(schema.BuiltinOperator, op) for op in self.codes]
        codes = [table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127)) for code in numbers]
        model = table("Model", version=3, buffers=self.buffers, subgraphs=[self.graph], operatorCodes=codes)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        if not self.data:
            path.write_bytes(builder.Output())
            return
        assert len(builder.Output()) <= ROOM_FOR_GRAPH
        self.data.seek(0)
        self.data.write(builder.Output())
