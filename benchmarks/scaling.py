"""How time and memory grow from 10,000 ops to 100,000."""

from functools import partial
from itertools import product

from .architectures import chain, fan_out, transformer_blocks, transformer_stacks
from .bench import Bench, Result, Table
from .measure import matched_costs
from .onnx_net import OnnxNet
from .tflite_net import TfliteNet

SIZES = (10_000, 100_000)
TARGETS = {"tflite": "litert-gpu", "onnx": "ort-nnapi"}


def measure(bench: Bench) -> Result:
    result = Result(Table(["Graph", "Command", *(f"{size:,} ops" for size in SIZES), "Time grows", "Memory grows"]))
    nets: list[type[TfliteNet | OnnxNet]] = [TfliteNet, OnnxNet]
    for architecture, net in product([chain, fan_out, transformer_stacks, transformer_blocks], nets):
        name = architecture.__name__
        models = [bench.made(f"{name}_{size}", net(), partial(architecture, ops=size)) for size in SIZES]
        for command, target in [("simplify", None), ("fit", TARGETS[net.extension])]:
            short, long = (bench.rewriting(model, target, verifies=True) for model in models)
            small, large = matched_costs(short, long, times=SIZES[1] // SIZES[0])
            growth = [large.seconds / small.seconds, large.megabytes / small.megabytes]
            label = f"{name}.{net.extension}"
            result.table.add(label, f"`{command}`", small, large, *(f"{factor:.1f}" for factor in growth))
            result.bars.setdefault(command, {})[label] = growth[0]
    return result
