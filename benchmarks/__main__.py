"""Measures inseam beside its peers, and writes the tables and plots of docs/performance.md."""

import argparse
import sys
from pathlib import Path

from . import converting, fitting, large, page, planning, quantizing, running, scaling, simplifying, sizes
from .bench import Bench
from .measure import Failed

ROOT = Path(__file__).parent.parent
BENCHMARKS = {
    "simplifying": simplifying.measure,
    "running": running.measure,
    "fitting": fitting.measure,
    "planning": planning.measure,
    "converting": converting.measure,
    "quantizing": quantizing.measure,
    "scaling": scaling.measure,
    "sizes": sizes.measure,
    "large": large.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS), help="run just these")
    parser.add_argument("--inseam", type=Path, default=ROOT / "target/release/inseam", help="the command to measure")
    parser.add_argument("--folder", type=Path, default=ROOT / "target/benchmarks", help="where models are kept")
    parser.add_argument("--page", type=Path, default=ROOT / "docs/performance.md", help="the page to update")
    arguments = parser.parse_args()
    if not arguments.inseam.is_file():
        sys.exit(f"{arguments.inseam} is missing: run `cargo build --release`")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.only:
        print(f"\n{name}", flush=True)
        try:
            page.write(arguments.page, name, BENCHMARKS[name](Bench(arguments.inseam, arguments.folder)))
        except Failed as failure:
            sys.exit(f"failed: {failure}")


main()
