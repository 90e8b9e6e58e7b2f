"""A command loads and computes only what it needs."""

import hashlib
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import click
import onnx
import pytest
from support import model

import onnxfit
import onnxfit.cli
from onnxfit.cli.main import onnxfit as group
from onnxfit.pipeline.options import PRECISION_FLAGS
from onnxfit.precision.scheme import schemes

PLAIN = model("float[4] x", "i = Identity(x) y = Relu(i)")


def loaded_by(folder, *lines):
    program = (
        "import sys; from onnxfit.cli.main import run; "
        "assert not any(run(line.split()) for line in sys.argv[1:]); print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", program, *lines], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stderr.split())


def test_help_loads_no_library(tmp_path):
    assert not loaded_by(tmp_path, "--help") & {"onnx", "numpy"}


def test_plain_fitting_loads_nothing_that_only_an_option_needs(tmp_path):
    onnx.save(PLAIN, tmp_path / "m.onnx")
    lines = "simplify m.onnx o.onnx --no-verify", "check m.onnx", "fix m.onnx -t trt-8.2 -o o.onnx --no-verify"
    idle = {f"onnxfit.{name}" for name in ("consumers", "deploy", "precision", "vision", "report.pages")}
    idle |= {"onnxfit.masking.sweep", "onnxfit.verify.verifier"}
    assert not loaded_by(tmp_path, *lines) & {*idle, "onnxfit.cli.adapt", "onnxruntime", "PIL"}


def test_every_command_is_listed_under_its_name():
    modules = (import_module(found.name) for found in iter_modules(onnxfit.cli.__path__, "onnxfit.cli."))
    commands = {x for module in modules for x in vars(module).values() if isinstance(x, click.Command)} - {group}
    assert dict(group.commands) == {command.name: command for command in commands}


def test_the_flag_of_each_precision_loads_the_schemes():
    assert {scheme.flag for scheme in schemes().values()} <= set(PRECISION_FLAGS)


@pytest.mark.parametrize("line", ["simplify m.onnx", "fix m.onnx -t trt-8.2"])
def test_checksums_are_in_the_document_and_leave_the_bytes_alone(command, line):
    _, result = command(f"{line} -o hashed.onnx --json", m=PLAIN)
    assert command(f"{line} -o plain.onnx")[0] == 0
    digests = [hashlib.sha256(Path(name).read_bytes()).hexdigest() for name in ("m.onnx", "plain.onnx")]
    assert [result[side]["sha256"] for side in ("before", "after")] == digests


def test_a_caller_can_do_without_checksums(tmp_path):
    onnx.save(PLAIN, tmp_path / "m.onnx")
    result = onnxfit.simplify(tmp_path / "m.onnx", checksums=False)
    assert (result.ok, result.before.sha256, result.after.sha256) == (True, None, None)
