"""`simplify` beside the other simplifiers, and beside copying the file."""

from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download

from . import architectures
from .bench import Bench, Result, Table, megabytes
from .measure import Failed, least_cost, python
from .onnx_net import OnnxNet

PUBLISHED = {
    "MiniLM": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "Piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "Kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}

PEERS = {
    "ONNX Runtime": "import onnxruntime as ort; options = ort.SessionOptions(); options.optimized_model_filepath = b; "
    "options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC; "
    "ort.InferenceSession(a, options, ['CPUExecutionProvider'])",
    "onnxsim": "import onnx, onnxsim; onnx.save(onnxsim.simplify(a)[0], b)",
    "onnxslim": "import onnx, onnxslim; onnx.save(onnxslim.slim(a), b)",
}


def models(bench: Bench) -> dict[str, Path]:
    found = {
        "ShuffleNet": bench.made("shuffle_net", OnnxNet(), architectures.shuffle_net),
        "Transformer": bench.made("encoder", OnnxNet(), architectures.encoder),
    }
    for name, (repository, file) in PUBLISHED.items():
        try:
            found[name] = Path(hf_hub_download(repository, file, local_dir=bench.folder / name))
        except OSError as error:
            print(f"{name} is left out, since it could not be downloaded: {error}")
    return found


def node_count(model: Path) -> int:
    return len(onnx.load(model, load_external_data=False).graph.node)


def measure(bench: Bench) -> Result:
    result = Result(Table(["Model", "`cp`", "inseam", *PEERS]))
    for name, model in models(bench).items():
        output = bench.output_for(model)
        copying = least_cost(["cp", "--reflink=never", model, output], output)
        cells = [f"{name}: {megabytes(model)}, {node_count(model):,} nodes", f"{copying.seconds:.2f} s"]
        result.bars.setdefault("cp", {})[name] = copying.seconds
        peers = {peer: python(code, model, output) for peer, code in PEERS.items()}
        for tool, command in {"inseam": bench.rewriting(model), **peers}.items():
            try:
                cost = least_cost(command, output)
            except Failed:
                if tool not in PEERS:
                    raise
                cells.append("fails")
                continue
            cells.append(f"{cost}, {node_count(output):,} nodes")
            result.bars.setdefault(tool, {})[name] = cost.seconds
        result.table.add(*cells)
    return result
