"""How time and memory grow from 10,000 ops to 100,000."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

from .architectures import chain, fan_out, transformer_blocks, transformer_stacks
from .bench import Bench, Result, Table
from .measure import matched_costs
from .onnx_net import OnnxNet
from .tflite_net import TfliteNet

FACTOR = 10
SIZES = (10_000, 10_000 * FACTOR)
TARGETS = {"tflite": "litert-gpu", "onnx": "ort-nnapi"}


def growths(bench: Bench, models: list[Path]) -> Iterator[tuple[str, float, list[object]]]:
    """Each command on a model and on one `FACTOR` times as large: its name, how its time grows, and its row."""
    for command, target in [("simplify", None), ("fit", TARGETS[models[0].suffix[1:]])]:
        short, long = (bench.rewriting(model, target, verifies=True) for model in models)
        small, large = matched_costs(short, long, times=FACTOR)
        growth = [large.seconds / small.seconds, large.megabytes / small.megabytes]
        yield command, growth[0], [f"`{command}`", small, large, *(f"{factor:.1f}" for factor in growth)]


def measure(bench: Bench) -> Result:
    result = Result(Table(["Graph", "Command", *(f"{size:,} ops" for size in SIZES), "Time grows", "Memory grows"]))
    nets: list[type[TfliteNet | OnnxNet]] = [TfliteNet, OnnxNet]
    for architecture, net in product([chain, fan_out, transformer_stacks, transformer_blocks], nets):
        name = architecture.__name__
        models = [bench.made(f"{name}_{size}", net(), partial(architecture, ops=size)) for size in SIZES]
        label = f"{name}.{net.extension}"
        for command, time_growth, cells in growths(bench, models):
            result.table.add(label, *cells)
            result.bars.setdefault(command, {})[label] = time_growth
    return result
