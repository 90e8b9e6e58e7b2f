"""No command overwrites what it was given, or writes one file twice."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import assert_same, model, weights

import onnxfit
from onnxfit.files.atomic import write_atomically
from onnxfit.files.guard import Role, guarded, protect, reserve
from onnxfit.passes import diagnose

NET = model("float[1,300] x", "m = MatMul(x, w) y = Relu(m)", w=weights(300, 300) / 20)
RULES = "import onnxfit\n@onnxfit.rule('mine', 'Erf')\ndef mine(node, target):\n    return None\n"
FIX, ADAPT = "fix m.onnx -t trt-8.2", "adapt d.onnx -t trt-8.2 --for"


@pytest.fixture
def files(command, tmp_path, detector, pictures):
    onnx.save(onnx.ModelProto.FromString(NET.SerializeToString()), "m.onnx", save_as_external_data=True, location="w")
    onnx.save(NET, "other.onnx")
    onnx.save(detector("yolov5"), "d.onnx")
    for name in ("in.npz", "r.inputs.npz", "e.json"):
        with Path(name).open("wb") as file:
            np.savez(file, x=weights(1, 300))
    for name in ("labels.txt", "launch.txt", "config_infer.txt", "detections.json", "bundle.json", "net.pt", "a.yaml"):
        Path(name).write_text("a\nb\nc\n")
    Path("rules.py").write_text(RULES)
    Path("net.py").write_text("")
    Path("pictures/comparison.jpg").write_bytes(Path("pictures/0.png").read_bytes())
    return lambda: {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.setattr(diagnose, "obstacles", lambda _: pytest.fail("the refusal came after the work"))


@pytest.mark.parametrize(
    "line",
    [
        f"{FIX} -o w",
        f"{FIX} -o in.npz --inputs in.npz",
        f"{FIX} -o rules.py --rules rules.py",
        f"{FIX} -o o.onnx --report m.onnx",
        f"{FIX} -o o.onnx --report pictures/1.png --inputs pictures",
        f"{FIX} -o o.onnx --report ./o.onnx",
        f"{FIX} -o o.onnx --report o.onnx/r.html",
        f"{FIX} -o new/o.onnx --report new",
        f"{FIX} -o o.onnx --report pictures",
        f"{FIX} -o o.onnx --report in.npz/r.html",
        f"{FIX} -o o.onnx --fp16 --save-plan in.npz --inputs in.npz",
        f"{FIX} -o o.onnx --fp16 --save-plan o.onnx",
        "simplify m.onnx w",
        "simplify m.onnx in.npz --inputs in.npz",
        "simplify m.onnx rules.py --rules rules.py",
        "check m.onnx --report w",
        "check m.onnx --report rules.py --rules rules.py",
        "check m.onnx --report in.npz --inputs in.npz",
        "edit m.onnx --rename y=z -o w",
        "edit m.onnx --rename y=z -o in.npz --load-inputs in.npz",
        "run m.onnx --save-outputs m.onnx",
        "run m.onnx --save-inputs w",
        "run m.onnx --inputs in.npz --save-outputs in.npz",
        "run m.onnx --inputs in.npz --save-inputs in.npz",
        "run m.onnx --save-inputs new.npz --save-outputs new.npz",
        "run m.onnx --plugins net.pt --save-outputs net.pt",
        "compare m.onnx other.onnx --reduce other.onnx",
        "compare m.onnx other.onnx --plot w",
        "compare m.onnx other.onnx --inputs r.inputs.npz --reduce r.onnx",
        "compare m.onnx other.onnx --reduce new.onnx --plot new.expected.npz",
        "compare m.onnx --load-outputs in.npz --report in.npz",
        "compare d.onnx --backend half --inputs pictures --picture pictures/0.png",
        f"{ADAPT} detectnet --labels labels.txt -o .",
        f"{ADAPT} tensorrt --labels launch.txt -o .",
        f"{ADAPT} deepstream --labels config_infer.txt -o .",
        f"{ADAPT} detectnet --labels bundle.json --bundle -o .",
        f"{ADAPT} detectnet --inputs pictures -o pictures",
        f"{ADAPT} detectnet --labels labels.txt -o out --report labels.txt",
        f"{ADAPT} detectnet --anchors a.yaml -o out --report a.yaml",
        f"{ADAPT} detectnet -o out --report out/labels.txt",
        f"{ADAPT} detectnet -o out --report out",
        f"{ADAPT} triton -o out --report out/d/config.pbtxt",
        "bundle m.onnx -t trt-8.2 --inputs in.npz --load-outputs bundle.json -o .",
        "detect d.onnx --source pictures -o pictures",
        "detect d.onnx --source pictures --labels detections.json --save-json -o .",
        "export net.pt -o net.pt",
        "export net.py:build -o net.py",
        "export net.py:build --weights net.pt -o net.pt",
        "export net.py:build --inputs in.npz -o in.npz",
    ],
)
def test_a_clash_is_refused_before_the_work(command, files, no_work, line):
    before = files()
    status, document = command(f"{line} --json")
    assert status == 2 and files() == before
    assert any(cause in document["error"] for cause in ("overwritten", "two outputs", "cannot write")), document


@pytest.mark.parametrize(
    "flags",
    [
        "-o in.npz --inputs in.npz",
        "-o e --inputs e.json",
        "-o new --timing-cache new.json",
        "-o net.pt --plugins net.pt",
    ],
)
def test_a_clash_in_build(command, files, no_work, fake_tensorrt, flags):
    fake_tensorrt("8.6.1")
    before = files()
    status, said = command(f"build m.onnx -t trt-8.6 {flags}")
    assert status == 2 and files() == before and ("overwritten" in said or "two outputs" in said)


@pytest.mark.parametrize("victim", ["m.engine", "m.engine.json"])
def test_an_engine_and_its_record_are_inputs(command, files, fake_tensorrt, victim):
    fake_tensorrt("8.6.1")
    assert command("build other.onnx -t trt-8.6 -o m.engine")[0] == 0
    before = files()
    assert command(f"run m.engine --save-outputs {victim}")[0] == 2 and files() == before
    assert command("run m.engine --save-outputs out.npz")[0] == 0


@pytest.mark.skipif(os.name != "posix", reason="links need a privilege on Windows")
@pytest.mark.parametrize("alias", ["soft", "hard", "here/in.npz", "absent/../in.npz", "pictures/../in.npz"])
def test_every_name_of_a_file_is_that_file(files, alias):
    Path("soft").symlink_to("in.npz")
    Path("hard").hardlink_to("in.npz")
    Path("here").symlink_to(Path.cwd())
    given = Path("in.npz").read_bytes()
    for options in ({"inputs": "in.npz"}, {"save_inputs": Path("in.npz").absolute()}):
        with pytest.raises(onnxfit.UsageError):
            onnxfit.run("m.onnx", save_outputs=alias, **options)
    assert Path("in.npz").read_bytes() == given and not Path("absent").exists()


def test_rules_from_a_generator_are_both_protected_and_loaded(files):
    with pytest.raises(onnxfit.UsageError):
        onnxfit.simplify("m.onnx", "rules.py", rules=iter(["rules.py"]))
    assert onnxfit.simplify("m.onnx", "o.onnx", rules=iter(["rules.py"]), skip=["mine"]).ok


def test_a_model_and_a_plan_may_be_updated_in_place(command, files):
    assert command(f"{FIX} --fp16 --save-plan p.json -o o.onnx")[0] == 0
    assert command(f"{FIX} --plan p.json --save-plan p.json -o o.onnx")[0] == 0
    assert command(f"{FIX} --plan p.json -o p.json")[0] == 2
    for _ in range(2):  # The second time, the external data gets the name that it has.
        assert command("edit m.onnx --external-data -o m.onnx")[0] == 0
    assert_same(NET, onnx.load("m.onnx"))


def test_external_data_does_not_replace_an_input_of_its_name(files):
    (name,) = onnxfit.edit("other.onnx", "o.onnx", external_data=True).after.side_files
    Path("in.npz").replace(name)
    before = files()
    with pytest.raises(onnxfit.UsageError):
        onnxfit.edit("other.onnx", "o.onnx", external_data=True, samples=name)
    assert files() == before


def test_outputs_may_lie_beside_the_inputs_and_replace_earlier_outputs(command, files):
    Path("labels.txt").rename("names.txt")
    for _ in range(2):
        assert command(f"{ADAPT} detectnet --labels names.txt -o . --no-verify")[0] == 0
        assert command("simplify d.onnx pictures/d.onnx --inputs pictures --no-verify")[0] == 0


def test_pictures_with_one_stem_get_a_drawing_each(files):
    for name in ("0.jpg", "0.png.jpg"):
        Path("pictures", name).write_bytes(Path("pictures/0.png").read_bytes())
    result = onnxfit.detect("d.onnx", "pictures", "out")
    assert len(set(result.written)) == len(result.pictures) == 5


def test_a_write_that_nobody_declared_is_held_to_the_rules(tmp_path):
    given, made = tmp_path / "given", tmp_path / "made"
    given.write_bytes(b"given")

    @guarded
    def careless():
        protect(Role.LABELS, given)
        reserve(Role.REPORT, made)
        write_atomically(made, b"first")
        for path in (given, made):
            with pytest.raises(onnxfit.UsageError):
                write_atomically(path, b"second")

    careless()
    assert (given.read_bytes(), made.read_bytes()) == (b"given", b"first")


def test_the_code_of_an_exported_model_is_an_input(command, tmp_path):
    pytest.importorskip("torch")
    Path("guarded_layers.py").write_text(code := "import torch\nlayer = torch.nn.ReLU()\n")
    Path("net.py").write_text("from guarded_layers import layer\n")
    status, said = command("export net.py:layer --input-shape 1x4 -o guarded_layers.py")
    assert status == 2 and "overwritten" in said and Path("guarded_layers.py").read_text() == code


def test_what_a_file_of_rules_imports_is_an_input(command, files, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("rules.py").rename("guarded_rules.py")
    Path("rules.py").write_text("from guarded_rules import mine")
    assert command("simplify m.onnx guarded_rules.py --rules rules.py")[0] == 2
    assert Path("guarded_rules.py").read_text() == RULES
