"""What an architecture needs of a format, so that each is written once."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Tensor:
    index: int
    shape: Shape


class Net(ABC):
    """A model in the making, with seeded weights. Images have their channels last."""

    extension: str

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)

    def weights(self, shape: Shape, fan_in: int = 1) -> NDArray[np.float32]:
        values = self.random.random(shape, np.float32)
        values -= 0.5
        values *= (12 / fan_in) ** 0.5
        return values

    @abstractmethod
    def input(self, shape: Shape) -> Tensor: ...

    @abstractmethod
    def constant(self, values: NDArray[np.float32]) -> Tensor: ...

    @abstractmethod
    def map(self, op: str, *operands: Tensor) -> Tensor:
        """One of add, sub, mul, div, sqrt, tanh and softmax. The result has the first operand's shape."""

    @abstractmethod
    def mean(self, x: Tensor) -> Tensor:
        """Over the last axis, which stays."""

    @abstractmethod
    def reshape(self, x: Tensor, shape: Shape) -> Tensor: ...

    @abstractmethod
    def transpose(self, x: Tensor, order: Shape) -> Tensor: ...

    @abstractmethod
    def unstack(self, x: Tensor) -> list[Tensor]: ...

    @abstractmethod
    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        """Along the last axis."""

    @abstractmethod
    def matmul(self, a: Tensor, b: Tensor) -> Tensor: ...

    @abstractmethod
    def dense(self, x: Tensor, units: int) -> Tensor: ...

    @abstractmethod
    def conv(self, x: Tensor, channels: int | None, size: int, stride: int = 1) -> Tensor:
        """Padded to keep the size, with a ReLU. Depthwise if `channels` is None."""

    @abstractmethod
    def save(self, output: Tensor, path: Path) -> None: ...
