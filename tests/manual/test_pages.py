"""Runs the manual's commands, each page in a folder of its own. docs/contributing.md has the conventions."""

import os
import shlex
import shutil
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import numpy as np
import onnx
import pytest

from ..tool import BINARY
from .markdown import anchors, blocks, links, shows

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def small_onnx_model():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 13]>
        net (float[batch, 3, height, width] image) => (float[batch, 256] logits) {
            convolved = Conv <strides = [4, 4]> (image, kernel)
            features = Relu(convolved)
            pooled = GlobalAveragePool(features)
            rows = Flatten(pooled)
            product = MatMul(rows, matrix)
            logits = Add(product, bias)
        }""")
    random = np.random.default_rng(0)
    for name, shape in {"kernel": (4, 3, 1, 1), "matrix": (4, 256), "bias": (256,)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.random(shape, np.float32) - 0.25, name))
    return model


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The reader's own files, and a home that is not the real one."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copy(ROOT / "examples/patch_attention.tflite", tmp_path / "model.tflite")
    onnx.save(small_onnx_model(), tmp_path / "model.onnx")
    np.savez(tmp_path / "sample.npz", image=np.random.default_rng(0).random((1, 16, 16, 3), np.float32))
    programs = [str(BINARY.parent), str(Path(sys.executable).parent), os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(programs))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    shell("inseam convert model.tflite -o model.mlir")
    return tmp_path


def shell(script):
    done = subprocess.run(["bash", "-euo", "pipefail", "-c", script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
    return done.stdout


def check_flags(script):
    """The command finds a wrong flag before it comes to `--help`."""
    for line in script.replace("\\\n", " ").splitlines():
        if line.startswith("inseam "):
            words = takewhile(lambda word: word not in ("|", ">", "&&"), shlex.split(line, comments=True))
            shell(shlex.join([*words, "--help"]))


def follow(text, name, capsys):
    printed, namespace = "", {}
    for block in blocks(text):
        place = f"{name}:{block.line}"
        if block.file:
            example = Path("examples", block.file)
            assert not example.exists() or example.read_text() == block.text, f"{place} is not {example}"
            Path(block.file).write_text(block.text)
        elif block.marks == ["output"]:
            assert shows(printed, block.text), f"{place} is not part of what was printed:\n{printed}"
        elif block.marks == ["no-run"]:
            check_flags(block.text)
        elif block.marks:
            raise AssertionError(f"{place}: unknown marks {block.marks}")
        elif block.language == "sh":
            printed = shell(block.text)
        elif block.language == "python":
            exec(compile("\n" * block.line + block.text, name, "exec"), namespace)
            printed = capsys.readouterr().out


@each_page
def test_the_commands_work(page, folder, capsys):
    follow(page.read_text(), str(page), capsys)


@each_page
def test_the_links_lead_somewhere(page):
    for link in links(page.read_text()):
        path, _, anchor = link.partition("#")
        linked = page.parent / path if path else page
        assert linked.exists() and (not anchor or anchor in anchors(linked.read_text())), link


def test_the_readme_lists_every_page():
    listed = {ROOT / link.partition("#")[0] for link in links(PAGES[0].read_text())}
    assert set(PAGES[1:]) <= listed


@pytest.mark.parametrize(
    "text",
    [
        "```sh\ninseam explain missing.tflite\ntrue\n```",
        "```sh no-run\ninseam explain missing.tflite --tagret gpu\n```",
        "```sh norun\ntrue\n```",
        "```python\nassert False\n```",
        "```python\nprint('one')\nprint('two')\n```\n```text output\ntwo\n…\none\n```",
        "```toml file=my-npu.toml\nformat = 1\n```",
    ],
)
def test_a_wrong_page_fails(text, folder, capsys):
    with pytest.raises(AssertionError):
        follow(text, "wrong.md", capsys)
