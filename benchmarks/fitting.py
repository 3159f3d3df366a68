"""`fit`, with its verification, beside Arm's Vela compiling the same model."""

import sys

from .architectures import IMAGE_MODELS
from .bench import Bench, Result, Table
from .measure import least_cost
from .tflite_net import TfliteNet


def measure(bench: Bench) -> Result:
    result = Result(Table(["Model", "Vela", "inseam", "Ratio"]))
    for architecture in IMAGE_MODELS:
        model = bench.made(f"{architecture.__name__}_int8", TfliteNet(is_quantized=True), architecture)
        flags = ["--accelerator-config=ethos-u55-128", f"--output-dir={bench.folder / 'vela'}"]
        vela = least_cost([sys.executable, "-m", "ethosu.vela", model, *flags])
        inseam = least_cost(bench.rewriting(model, "ethos-u55", verifies=True))
        result.table.add(model.name, vela, inseam, f"{inseam.seconds / vela.seconds:.2f}")
    return result
