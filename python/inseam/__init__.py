"""A target-aware compiler for machine-learning graphs.

`inseam.fit("model.tflite", "litert-gpu").model.save("fitted.tflite")` does the main job.
"""

from ._bundle import Bundle, FittedBundle
from ._commands import convert, explain, extract, fit, quantize, run_tac, simplify, verify
from ._errors import Error, FileAccessError, InvalidArgumentError, InvalidFileError, UnsupportedError
from ._model import Model
from ._native import VERSION as __version__
from ._results import (
    Accuracy,
    Advice,
    Converted,
    DeviceShare,
    DeviceVerification,
    DroppedRewrite,
    Explanation,
    Extracted,
    FirstDifference,
    Fitted,
    Float16,
    Hazard,
    LayerLoss,
    LiveTensor,
    Memory,
    OpFinding,
    OutputAccuracy,
    Placement,
    PortChange,
    Quantized,
    RewriteCount,
    Simplified,
    Verification,
)

__all__ = [
    "Accuracy",
    "Advice",
    "Bundle",
    "Converted",
    "DeviceShare",
    "DeviceVerification",
    "DroppedRewrite",
    "Error",
    "Explanation",
    "Extracted",
    "FileAccessError",
    "FirstDifference",
    "Fitted",
    "FittedBundle",
    "Float16",
    "Hazard",
    "InvalidArgumentError",
    "InvalidFileError",
    "LayerLoss",
    "LiveTensor",
    "Memory",
    "Model",
    "OpFinding",
    "OutputAccuracy",
    "Placement",
    "PortChange",
    "Quantized",
    "RewriteCount",
    "Simplified",
    "UnsupportedError",
    "Verification",
    "__version__",
    "convert",
    "explain",
    "extract",
    "fit",
    "quantize",
    "run_tac",
    "simplify",
    "verify",
]

# Tracebacks and pickles then name nothing private.
for _name in set(__all__) - {"__version__"}:
    globals()[_name].__module__ = __name__
