"""What the commands return. The fields are those of the command's JSON, and `str` gives its summary."""

import json
from dataclasses import dataclass, field, fields, is_dataclass
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

from . import _native
from ._model import Model, model_with

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Summarised:
    _text: str = field(default="", repr=False, compare=False)

    def __str__(self) -> str:
        return self._text or repr(self)


@dataclass(frozen=True, kw_only=True)
class Advice:
    """`step` says what must change: `"fit"`, `"flags"`, `"source"` or `"neighbours"`."""

    step: str
    flags: list[str]
    text: str


@dataclass(frozen=True, kw_only=True)
class OpFinding:
    """An op that is refused, computed wrongly or risky. `name` and `location` are those of the original op."""

    op: str
    name: str
    location: str
    kind: str
    reason: str
    estimated_microseconds: float
    advice: Advice | None = None


@dataclass(frozen=True, kw_only=True)
class Hazard:
    """An op at which the outputs start to go wrong in its device's arithmetic, such as float16."""

    op: str
    name: str
    location: str
    kind: str
    magnitude: float
    reason: str
    advice: str


@dataclass(frozen=True, kw_only=True)
class DeviceShare:
    """What one target runs."""

    name: str
    ops: int
    partitions: int
    runtime_options: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class LiveTensor:
    """A tensor that is live at the peak."""

    name: str
    type: str
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Memory:
    """An estimate of what a loaded model takes besides its weights. On a microcontroller, that is its arena."""

    peak_bytes: int
    tensor_bytes: int
    max_bytes: int | None
    op: str | None
    live: list[LiveTensor]

    @property
    def fits(self) -> bool:
        """The peak is within `max_memory`, if that was given."""
        return self.max_bytes is None or self.peak_bytes <= self.max_bytes


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where a model's ops run."""

    cpu_ops: int
    partitions: int
    copies: int
    devices: list[DeviceShare]
    estimated_microseconds: float
    memory: Memory
    load_failure: str | None
    missing_kernels: list[str]
    on_cpu: list[OpFinding]
    miscomputed: list[OpFinding]
    risky: list[OpFinding]
    hazards: list[Hazard]

    @property
    def is_whole(self) -> bool:
        """The model loads, and the devices run all of it correctly."""
        return self.cpu_ops == 0 and self.load_failure is None and not self.miscomputed and not self.hazards


@dataclass(frozen=True, kw_only=True)
class Explanation(Placement, Summarised):
    """What the targets make of a model as it stands."""

    lower_bound_microseconds: float
    suggestions: list[str]


@dataclass(frozen=True, kw_only=True)
class FirstDifference:
    """The first tensor that two models compute differently. Calls count from 1."""

    tensor: str
    op: str
    call: int
    difference: str


@dataclass(frozen=True, kw_only=True)
class Verification(Summarised):
    """It is true if the models are the same. `caveats` says what the check could not see."""

    same: bool
    mismatch: str | None
    first_difference: FirstDifference | None
    proven: bool
    calls: int
    largest_share: float
    largest_steps: int
    output: str | None
    caveats: list[str]
    cuts: list[str]

    def __bool__(self) -> bool:
        return self.same


@dataclass(frozen=True, kw_only=True)
class DeviceVerification:
    """The run of a fitted model in the arithmetic of its devices."""

    calls: int
    right_calls: int
    largest_deviation: float


@dataclass(frozen=True, kw_only=True)
class RewriteCount:
    """How often a rewrite was applied. `class_` is `"exact"`, `"rounding"` or `"approximate"`."""

    name: str
    class_: str
    count: int


@dataclass(frozen=True, kw_only=True)
class DroppedRewrite:
    """A rewrite that was left out because it changed a result."""

    name: str
    location: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Float16:
    """What was narrowed to float16, and the error of the outputs as a share of their size."""

    weights: int
    ops: int
    float32_ops: list[str]
    error: float | None


@dataclass(frozen=True, kw_only=True)
class OutputAccuracy:
    """An output's ratio of signal to noise in decibels, and the share of its rows with the same greatest element."""

    name: str
    snr: float
    top1_agreement: float | None


@dataclass(frozen=True, kw_only=True)
class LayerLoss:
    """The ratio of signal to noise in decibels, at a layer's input and at its result."""

    location: str
    snr_before: float
    snr_after: float


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    """How a quantized model compares with its float form, on the samples that were held back."""

    integers: str
    calibration_samples: int
    held_samples: int
    outputs: list[OutputAccuracy]
    worst_layers: list[LayerLoss]
    int8_layers: int
    int16_layers: int
    float_layers: int


@dataclass(frozen=True, kw_only=True)
class PortChange:
    """An input or an output with another type or layout. A quantized `q` stands for `scale * (q - zero_point)`."""

    name: str
    side: str
    dtype: str
    dtype_before: str
    scale: float | None
    zero_point: int | None
    channels_last: bool


@dataclass(frozen=True, kw_only=True)
class Rewritten(Summarised):
    """`verification` is `None` if the whole model was not compared. `warnings` then says why."""

    model: Model
    interface: list[PortChange]
    rewrites: list[RewriteCount]
    new_ops: list[str]
    dropped: list[DroppedRewrite]
    verification: Verification | None
    conversion: Verification | None
    device: DeviceVerification | None
    accuracy: Accuracy | None
    float16: Float16 | None
    checked_alone: int
    notes: list[str]
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class Fitted(Rewritten):
    """A fitted model, and where the ops ran before and run now."""

    before: Placement
    after: Placement


@dataclass(frozen=True, kw_only=True)
class Simplified(Rewritten):
    """A simplified model, with its ops by type and its size, before and after."""

    ops_before: dict[str, int]
    ops_after: dict[str, int]
    bytes_before: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Quantized(Rewritten):
    """A quantized model, with its size before and after."""

    bytes_before: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Converted(Summarised):
    """A .tflite model that was made from an ONNX one."""

    model: Model
    ops: int
    verification: Verification | None
    notes: list[str]
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class Extracted(Summarised):
    """Each input and output is a name and a type."""

    model: Model
    ops_before: int
    ops: int
    inputs: list[tuple[str, str]]
    outputs: list[tuple[str, str]]
    warnings: list[str]


def result(kind: type[T], summary: tuple[str, str], model: _native.Model | None = None) -> T:
    text, data = summary
    built: T = typed(kind, json.loads(data) | {"_text": text, "model": model and model_with(model)})
    return built


def typed(kind: Any, value: Any) -> Any:
    if value is None:
        # JSON has no infinity.
        return float("inf") if kind is float else None
    if get_origin(kind) is UnionType:
        return typed(get_args(kind)[0], value)
    if get_origin(kind) in (list, tuple):
        return get_origin(kind)(typed(get_args(kind)[0], item) for item in value)
    if isinstance(kind, type) and is_dataclass(kind):
        present = [(each, key) for each in fields(kind) if (key := each.name.removesuffix("_")) in value]
        return kind(**{each.name: typed(each.type, value[key]) for each, key in present})
    return value
