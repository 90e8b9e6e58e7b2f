import os
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import onnx
import pytest
from support import model, weights

import onnxfit

GOOD, BAD = model("float[2] x", "y = Relu(x)"), model("float[2] x", "[a] y = HardSwish(x)", 14)


def test_several_models_and_the_worst_status(command):
    status, said = command("check good.onnx bad.onnx -t trt-8.2", good=GOOD, bad=BAD)
    assert status == 1 and "== bad.onnx" in said and "1 of 2 models passed" in said
    status, document = command("check absent.onnx *.onnx -t trt-8.2 --json")
    assert (status, [entry["ok"] for entry in document["models"]]) == (
        2,
        [False, False, True],
    ) and "does not exist" in document["models"][0]["error"]
    assert "targets" in command("check good.onnx --json")[1]


def test_github_annotations_cannot_be_forged_by_a_name(command):
    proto = onnx.ModelProto.FromString(BAD.SerializeToString())
    proto.graph.node[0].name = "50%\n::add-mask::x"
    status, said = command(
        "check a,b.onnx good.onnx absent.onnx -t trt-8.2 --format github", **{"a,b": proto, "good": GOOD}
    )
    assert status == 2 and [line for line in said.splitlines() if line.startswith("::")] == [
        "::error file=a%2Cb.onnx,title=TensorRT 8.2 [hard-swish]::HardSwish 50%25\\n::add-mask::x: there is no importer for HardSwish; `onnxfit fix` repairs this",
        "::error file=absent.onnx,title=onnxfit::absent.onnx does not exist",
    ]


@pytest.mark.parametrize("name", ["$(touch x); 'y", "--no-verify", "a.onnx"])
def test_a_suggested_command_takes_any_name_as_a_name(command, name):
    proto = model("float[1,4] x", "m = MatMul(x, w) y = NonZero(m)", w=weights(4, 4))
    proto.graph.node[0].output[0] = proto.graph.node[1].input[0] = name
    suggestion = next(
        line for line in command("check m.onnx -t trt-8.2", m=proto)[1].splitlines() if line.startswith("cut")
    )
    assert (
        command(["fix", "m.onnx", "-t", "trt-8.2", "-o", "out.onnx", *shlex.split(suggestion.split(" add ")[1])])[0]
        == 0
    )
    assert [b.name for b in onnxfit.inspect("out.onnx").outputs] == [name]


def test_class_names_cannot_break_a_label_file(detector, tmp_path):
    proto = detector("yolov8")
    onnx.helper.set_model_props(proto, {"names": str({0: "a\nb", 1: "c;d", 2: "e\x1b[2J"})})
    onnxfit.adapt(proto, "deepstream", "trt-8.5", tmp_path)
    assert (tmp_path / "labels.txt").read_text() == "a b\nc,d\ne\\x1b[2J\n"


@pytest.mark.parametrize(
    "line, offered",
    [
        ("fi", "plain,fix"),
        ("fix --rep", "plain,--report"),
        ("check -t jetson-n", "plain,jetson-nano"),
        ("fix --skip hard-sw", "plain,hard-swish"),
        ("edit mo", "file,mo"),
    ],
)
def test_completion(line, offered):
    variables = {
        "_ONNXFIT_COMPLETE": "bash_complete",
        "COMP_WORDS": f"onnxfit {line}",
        "COMP_CWORD": str(len(line.split())),
    }
    assert subprocess.check_output(
        [sys.executable, "-m", "onnxfit"], env=os.environ | variables, text=True
    ).split() == [offered]


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_the_completion_script(command, shell):
    assert f"_ONNXFIT_COMPLETE={shell}_complete" in command(f"completion {shell}")[1]


def drained(terminal):
    """All that is shown until the last writer closes. A writer blocks once a terminal's small buffer is full."""
    shown = b""
    with os.fdopen(terminal, "rb", buffering=0) as screen, suppress(OSError):  # Linux ends a terminal with EIO.
        while chunk := screen.read(4096):
            shown += chunk
    return shown


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_progress_shows_on_a_terminal(tmp_path):
    onnx.save(BAD, tmp_path / "m.onnx")
    ours, theirs = os.openpty()
    line = [sys.executable, "-m", "onnxfit", "simplify", "m.onnx", "out.onnx"]
    environment = os.environ | {"TERM": "xterm"}
    process = subprocess.Popen(line, cwd=tmp_path, stderr=theirs, stdout=subprocess.DEVNULL, env=environment)
    os.close(theirs)
    assert b"verifying" in drained(ours)
    assert process.wait() == 0 and Path(tmp_path / "out.onnx").exists()
