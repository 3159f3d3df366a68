from pathlib import Path

import onnx

EXAMPLES = Path(__file__).parents[2] / "examples"
EXAMPLE = EXAMPLES / "patch_attention.tflite"


def gate(factor=2.0):
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 13]>
        gate (float[n, 4] x) => (float[n, 4] y) <float factor = {{{factor}}}> {{
            same = Identity(x)
            scaled = Mul(same, factor)
            y = HardSigmoid(scaled)
        }}""")


def op_types(model):
    return [node.op_type for node in model.graph.node]
