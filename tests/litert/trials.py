"""How random .tflite graphs are made and tried."""

from ..differential.case import Format
from .frames import as_both_branches, as_loop_body, through_variables
from .generator import random_graph
from .runtime import with_xnnpack

TARGETS = ["litert-gpu", "tflite-gpu", "xnnpack", "ethos-u55", "ethos-u85"]
UNTRIED: dict[str, str] = {}
TFLITE = Format(
    "tflite", TARGETS, random_graph, [as_both_branches, as_loop_body, through_variables], with_xnnpack, UNTRIED
)
