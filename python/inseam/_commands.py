from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

from . import _native
from ._errors import Error
from ._model import Path, Source, handle_of
from ._options import FitOptions, SimplifyOptions, VerifyOptions, known, listed, normalised
from ._results import Explanation, Extracted, Fitted, Simplified, Verification, result

if TYPE_CHECKING:
    from typing_extensions import Unpack


def fit(
    model: Source, target: Path | Sequence[Path], *, report: Path | None = None, **options: Unpack[FitOptions]
) -> Fitted:
    """Rewrites what the target refuses into what it accepts, and checks that the outputs are the same.

    A target is a built-in name or a file. Of several, each gets what the earlier ones leave. `report` names an HTML
    page to write. Ops that stay on the CPU are no error: see `after.is_whole`. The options are the flags of
    `inseam fit`, such as `shapes={"image": (1, 224, 224, 3)}` or `exact=True`.
    """
    keywords = normalised(target=target, **known(options, FitOptions))
    return result(Fitted, *_native.fit(handle_of(model), keywords, report))


def explain(model: Source, target: Path | Sequence[Path], **options: Unpack[FitOptions]) -> Explanation:
    """Says which ops the target runs, why it refuses the others, and what `fit` or you could do about them."""
    keywords = normalised(target=target, **known(options, FitOptions))
    return result(Explanation, _native.explain(handle_of(model), keywords))


def simplify(model: Source, **options: Unpack[SimplifyOptions]) -> Simplified:
    """Cleans a model up for no target in particular, and checks that the outputs are the same.

    For a function that is called as onnxsim's is, see `inseam.onnxsim.simplify`.
    """
    keywords = normalised(**known(options, SimplifyOptions))
    return result(Simplified, *_native.simplify(handle_of(model), keywords))


def verify(original: Source, candidate: Source, **options: Unpack[VerifyOptions]) -> Verification:
    """Compares the outputs of two models. If they differ, the result is false and names the first tensor that does."""
    keywords = normalised(**known(options, VerifyOptions))
    return result(Verification, _native.verify(handle_of(original), handle_of(candidate), keywords))


def extract(
    model: Source,
    *,
    inputs: str | Sequence[str] = (),
    outputs: str | Sequence[str] = (),
    control_outputs: str | Sequence[str] = (),
    signature: str | None = None,
) -> Extracted:
    """Cuts out the part between the named tensors. What is not named stays as the model has it."""
    ends = {"inputs": listed(inputs), "outputs": listed(outputs), "control_outputs": listed(control_outputs)}
    keywords = normalised(signature=signature, **ends)
    return result(Extracted, *_native.extract(handle_of(model), keywords))


def run_tac(model_path: Path, targets: Sequence[str], output_path: Path) -> bool:
    """Stands in for the function of TensorFlow Lite's Target Aware Conversion. A failure is a warning and `False`."""
    if not model_path:
        raise ValueError("Invalid model_path.")
    if not targets:
        raise ValueError("Targets are not specified.")
    if not output_path:
        raise ValueError("Invalid output_path.")
    try:
        messages, succeeded = _native.tac_translate(model_path, targets, output_path), True
    except Error as error:
        messages, succeeded = [str(error)], False
    for message in messages:
        warnings.warn(message, stacklevel=2)
    return succeeded
