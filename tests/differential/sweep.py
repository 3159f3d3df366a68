"""Compares `inseam run` with a runtime on many corners of each family of ops, and prints where they differ.

INSEAM=target/release/inseam python -m tests.differential.sweep onnx --count 500
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from ..litert.corners import TFLITE_CORNERS
from ..ort.corners import ONNX_CORNERS
from ..tool import Desk
from .corners import DECLINED, REFUSED, WRONG, outcomes

FORMATS = {"tflite": TFLITE_CORNERS, "onnx": ONNX_CORNERS}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("format", choices=FORMATS)
    parser.add_argument("families", nargs="*", help="only these")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many forms of each family to try")
    parser.add_argument("--show", choices=[WRONG, DECLINED, REFUSED], default=WRONG, help="which forms to print")
    parser.add_argument("--most", type=int, default=5, help="how many to print for each family")
    arguments = parser.parse_intermixed_args()
    corners, wrong = FORMATS[arguments.format], 0
    with tempfile.TemporaryDirectory() as scratch:
        for family in corners.families:
            if arguments.families and family.__name__ not in arguments.families:
                continue
            seeds = range(arguments.first, arguments.first + arguments.count)
            found = list(outcomes(Desk(Path(scratch)), corners, family, seeds))
            counts = Counter(outcome.kind for _, outcome in found)
            print(family.__name__, dict(counts), flush=True)
            for seed, outcome in [each for each in found if each[1].kind == arguments.show][: arguments.most]:
                print(f"  seed {seed}: {outcome.detail}")
            wrong += counts[WRONG]
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
