import re
import runpy
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import onnx
import pytest

import onnxfit
from onnxfit import limits

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXTRAS = {"export": "torch", "build": "tensorrt_rtx"}


def test_the_generated_pages_are_current():
    done = subprocess.run([sys.executable, ROOT / "tools/write_docs.py", "--check"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_readme_shows_real_output(command):
    detector = runpy.run_path(ROOT / "examples/make_detector.py")["detector"]()
    line, shown = re.search(
        r"\$ onnxfit (fix .*?)\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL
    ).groups()
    assert command(line, detector=detector) == (0, shown)


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), (page.name, link)


def examples(page):
    """Commands in `sh` blocks and the README's table, and whole Python programs. "# needs" marks those that cannot run."""
    text = page.read_text(encoding="utf-8")
    blocks = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("\\\n", " ")
    lines = re.findall(r"^ *onnxfit (.*)", blocks, re.MULTILINE)
    if page.name == "README.md":
        lines += re.findall(r"\| `onnxfit (.*?)` \|", text)
    programs = re.findall(r"```python\n(import .*?)```", text, re.DOTALL)
    return [line for line in lines if "# needs" not in line and not line.startswith("view")], programs


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_the_examples_run(command, detector, pictures, page):
    yolo = detector("yolov8")
    yolo.graph.input[0].name = yolo.graph.node[0].input[0] = "images"
    command(
        "fix model.onnx -t trt-8.2 -o fitted.onnx",
        model=runpy.run_path(ROOT / "examples/make_detector.py")["detector"](),
        yolo=yolo,
        best=yolo,
    )
    shutil.copytree(pictures, "photos"), shutil.copytree(pictures, "frames")
    Path("labels.txt").write_text("a\nb\nc\n"), Path("data.yaml").write_text("val: labelled\nnames: [a, b, c]")
    shutil.copytree(pictures, "labelled")
    for picture in list(Path("labelled").iterdir()):
        picture.with_suffix(".txt").write_text("0 0.5 0.5 0.4 0.4")
    Path("build.log").write_text("No importer registered for op: ScatterND")
    Path("nets.py").write_text("import torch\ndef load(): return torch.nn.Conv2d(3, 4, 3)")
    lines, programs = examples(page)
    for arguments in (shlex.split(line, comments=True) for line in lines):
        if arguments[0] in EXTRAS and not find_spec(EXTRAS[arguments[0]]):
            pytest.skip(f"the rest needs {EXTRAS[arguments[0]]}")
        status, said = command(arguments)
        assert status == (arguments[:2] == ["check", "model.onnx"]), (arguments, said)
    for program in programs:
        exec(program, {})
    assert onnx.load("yolo.onnx") == yolo


def in_binary_units(count):
    return f"{count >> 30} GiB" if count >> 30 else f"{count >> 20} MiB"


def test_the_manual_has_every_public_name_and_limit():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [name for name in onnxfit.__all__ if name not in manual or not getattr(onnxfit, name)] == []
    for name, limit in vars(limits).items():
        if name.startswith("MOST"):
            shown = in_binary_units(limit) if name.endswith("BYTES") else f"{limit:,}"
            assert f"| {shown} " in (ROOT / "docs/limits.md").read_text(encoding="utf-8"), name
