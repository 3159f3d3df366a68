from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _native
from ._errors import InvalidArgumentError, InvalidFileError
from ._model import Model, Path, model_with
from ._options import FitOptions, known, normalised
from ._results import Explanation, Fitted, Summarised, result

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Bundle:
    """A MediaPipe `.task` file. It is mapped into memory, and must stay as it is while anything made from it lives.

    An option that names an input or an op applies to the models that have it.
    """

    def __init__(self, path: Path) -> None:
        handle = _native.Bundle.open(path)
        if handle is None:
            raise InvalidFileError(f"{path} is no MediaPipe bundle; a single model is an inseam.Model")
        self._handle = handle

    @property
    def models(self) -> dict[str, Model]:
        """By their paths in the bundle."""
        return {name: model_with(handle) for name, handle in self._handle.models()}

    def fit(self, target: Path | Sequence[Path], **options: Unpack[FitOptions]) -> FittedBundle:
        """Like `inseam.fit`, for each model. Other files stay as they are."""
        bundle = Bundle.__new__(Bundle)
        bundle._handle, text, summaries = self._handle.fit(keywords(target, options))
        members = zip(bundle._handle.models(), summaries, strict=True)
        models = {name: result(Fitted, summary, model) for (name, model), summary in members}
        return FittedBundle(bundle=bundle, models=models, _text=text)

    def explain(self, target: Path | Sequence[Path], **options: Unpack[FitOptions]) -> dict[str, Explanation]:
        """Like `inseam.explain`, for each model."""
        return {name: result(Explanation, summary) for name, summary in self._handle.explain(keywords(target, options))}

    def save(self, path: Path) -> None:
        """Writes the file whole or not at all. The one that it came from is refused."""
        self._handle.save(path)


@dataclass(frozen=True, kw_only=True)
class FittedBundle(Summarised):
    """A fitted bundle, and the result for each of its models."""

    bundle: Bundle
    models: dict[str, Fitted]


def keywords(target: Path | Sequence[Path], options: FitOptions) -> dict[str, Any]:
    if any(options.get(name) is not None for name in ("quantize", "weights", "calibration")):
        raise InvalidArgumentError("quantization is for one model; take it from the bundle's `models`")
    return normalised(target=target, **known(options, FitOptions))
