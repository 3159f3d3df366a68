"""Fills fuzz/corpus with the project's own files, and with models from its generators.

INSEAM=target/release/inseam python -m fuzz.seed
"""

import hashlib
import io
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from tests.differential.case import as_it_is, framed
from tests.litert.trials import TFLITE
from tests.ort.trials import ONNX
from tests.tool import Desk, Failed

ROOT = Path(__file__).parents[1]
GRAPHS_PER_FORMAT = 100
# Mutations of a large file rarely hit what matters.
MAX_BYTES = 16 << 10

Seeds = Iterator[tuple[str, bytes]]


def files(*patterns: str) -> Iterator[bytes]:
    return (path.read_bytes() for pattern in patterns for path in sorted(ROOT.glob(pattern)))


def generated_models() -> Seeds:
    for format in (TFLITE, ONNX):
        frames = [as_it_is] * 4 + format.frames
        for seed in range(GRAPHS_PER_FORMAT):
            yield format.extension, framed(format.random_graph(seed), frames[seed % len(frames)])


def models(desk: Desk) -> Seeds:
    """Each as a file and as text."""
    for case in (case for text in files("crates/**/*.mlir") for case in text.split(b"// -----\n")):
        yield "mlir", case
        extension = "onnx" if b'"onnx.' in case else "tflite"
        with suppress(Failed):
            yield extension, desk.convert(case, extension)
    stored = [
        (kind, model) for kind in ("tflite", "onnx") for model in files(f"crates/**/*.{kind}", f"examples/*.{kind}")
    ]
    for extension, model in [*stored, *generated_models()]:
        yield extension, model
        with suppress(Failed):
            yield "mlir", desk.convert(model, "mlir")


def rules() -> Seeds:
    """Each rule under the header and the definitions of its file."""
    for text in files("rules/**/*.rules"):
        head, *bodies = re.split(rb"(?m)^(?=(?!define|format|dialect)[a-z])", text)
        yield from (("rules", head + body) for body in bodies)


def targets() -> Seeds:
    """Each file, and a few tables at a time as a file that extends a small one."""
    for text in files("targets/**/*.toml"):
        yield "target", text
        head, *tables = re.split(rb"(?m)^(?=\[\[)", re.sub(rb"(?m)^(#|format|extends|without).*\n", b"", text))
        base = b"onnxruntime" if re.search(rb'(dialect|extends) = "(onnx|ort)', text) else b"tac-cpu"
        for first in range(0, len(tables), 6):
            yield "target", b'format = 1\nextends = "%s"\n' % base + head + b"".join(tables[first : first + 6])


def arrays() -> Seeds:
    for dtype in ("?", "i1", "<u2", ">i4", "<f2", ">f8", "<c8"):
        array = np.arange(6).astype(dtype).reshape(2, 3)
        plain, stored, deflated = io.BytesIO(), io.BytesIO(), io.BytesIO()
        np.save(plain, array.T)
        np.savez(stored, x=array, empty=array[:0])
        np.savez_compressed(deflated, array, scalar=array[0, 0])
        yield from (("npz", file.getvalue()) for file in (plain, stored, deflated))


def main() -> None:
    manifests = [("manifest", text) for text in files("crates/**/manifest.json")]
    with tempfile.TemporaryDirectory() as folder:
        seeds = [*models(Desk(Path(folder))), *rules(), *targets(), *arrays(), *manifests]
    for target, contents in seeds:
        if len(contents) <= MAX_BYTES:
            corpus = ROOT / "fuzz/corpus" / target
            corpus.mkdir(parents=True, exist_ok=True)
            (corpus / hashlib.sha1(contents).hexdigest()).write_bytes(contents)


if __name__ == "__main__":
    main()
