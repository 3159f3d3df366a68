"""`convert` from ONNX to .tflite, with its verification, beside onnx2tf without one."""

import shutil

from . import architectures
from .bench import Bench, Result, Table
from .measure import Failed, least_cost
from .onnx_net import OnnxNet


def measure(bench: Bench) -> Result:
    if not (peer := shutil.which("onnx2tf")):
        raise Failed("onnx2tf is not on the PATH")
    result = Result(Table(["Model", "onnx2tf", "inseam", "Ratio"]))
    for architecture in *architectures.IMAGE_MODELS, architectures.encoder:
        model = bench.made(architecture.__name__, OnnxNet(), architecture)
        # onnx2tf may change its input in place.
        copy = shutil.copy(model, bench.output_for(model))
        # By default it also runs onnxsim if that is installed, which takes longer than converting.
        other = least_cost([peer, "-i", copy, "-o", bench.folder / "onnx2tf", "--not_use_onnxsim"])
        own = least_cost([bench.inseam, "convert", model, "-o", bench.folder / "output.tflite"])
        result.table.add(model.name, other, own, f"{own.seconds / other.seconds:.2f}")
    return result
