"""How random .tflite graphs are made and tried."""

from ..differential.case import Format
from .frames import as_both_branches, as_loop_body, through_variables
from .generator import random_graph
from .runtime import with_xnnpack

TARGETS = ["litert-gpu", "tflite-gpu", "xnnpack", "ethos-u55", "ethos-u85"]
NO_KERNEL = "ABS COSINE DIVIDE EXPONENTIAL FLOOR LOG LOGISTIC NEGATE OR POWER RSQRT SUBTRACT TANH WHILE"
UNTRIED = dict.fromkeys(["CALL", *(f"STABLEHLO_{op}" for op in NO_KERNEL.split())], "LiteRT has no kernel for it") | {
    "custom.Convolution2DTransposeBias": "only the delegates run it"
}
TFLITE = Format(
    "tflite", TARGETS, random_graph, [as_both_branches, as_loop_body, through_variables], with_xnnpack, UNTRIED
)
