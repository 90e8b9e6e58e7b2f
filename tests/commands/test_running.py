from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from support import model, ops, weights

import onnxfit

POLYGRAPHY = Path(__file__).parent / "polygraphy"
BODY = "a = MatMul(x, w) b = Relu(a) c = {}(b) d = MatMul(c, w) y = Softmax(d)"
GOOD, BAD = (model("float[N,8] x", BODY.format(op), w=weights(8, 8)) for op in ("Tanh", "Sigmoid"))


@pytest.mark.parametrize("backend", ["onnxruntime", "reference", "half"])
def test_run_gives_statistics_and_latency(command, backend):
    status, document = command(f"run m.onnx --backend {backend} --input-shape x:4x8 --json", m=GOOD)
    (output,) = document["statistics"]
    assert (status, output["shape"], output["nans"], set(document["latency_ms"])) == (
        0,
        [4, 8],
        0,
        {"p50", "p90", "p99"},
    )
    assert output["mean"] == pytest.approx(1 / 8, rel=1e-2)


def test_nan_is_shown_and_fails_only_with_validate(command):
    status, said = command("run m.onnx", m=model("float[4] x", "n = Neg(x) y = Log(n)"))
    assert status == 0 and "holds NaN" in said and command("run m.onnx --validate")[0] == 1


def test_saved_arrays_come_back(command):
    command("run m.onnx --save-inputs in.npz --save-outputs out.npz", m=GOOD, bad=BAD)
    assert command("compare m.onnx --inputs in.npz --load-outputs out.npz")[0] == 0
    assert command("compare bad.onnx --inputs in.npz --load-outputs out.npz")[0] == 1
    assert command("compare bad.onnx --inputs in.npz --load-outputs out.npz --atol 1")[0] == 0


def test_files_that_polygraphy_wrote(command):
    """`polygraphy run --onnxrt --iterations 2 --save-inputs --save-outputs` 0.53.6, on y = Tanh(x)."""
    arguments = [
        "compare",
        "m.onnx",
        "--load-inputs",
        str(POLYGRAPHY / "inputs.json"),
        "--load-outputs",
        str(POLYGRAPHY / "outputs.json"),
        "--json",
    ]
    status, document = command(arguments, m=model("float[2,3] x", "y = Tanh(x)"))
    assert (status, len(document["outputs"])) == (0, 2)
    assert command(arguments, m=model("float[2,3] x", "y = Sin(x)"))[0] == 1


def test_a_provider_that_is_absent_or_falls_back_is_an_error(command, monkeypatch):
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("this ONNX Runtime has CUDA")
    assert command("run m.onnx --provider cuda", m=GOOD)[0] == 2
    fake_session = onnxruntime.InferenceSession(GOOD.SerializeToString(), providers=["CPUExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *args, **named: fake_session)
    status, said = command("run m.onnx --provider cuda")
    assert status == 2 and "did not start" in said


def test_compare_measures(command):
    status, document = command("compare m.onnx --backend reference --json", m=GOOD, bad=BAD)
    (row,) = document["outputs"]
    assert (status, row["top_k"]) == (0, 1) and row["cosine"] == pytest.approx(1) and row["max_absolute"] < 1e-5
    assert command("compare m.onnx --backend half")[0] == 0
    assert command("compare m.onnx --backend half --atol 1e-7 --rtol 0")[0] == 1
    assert command("compare m.onnx")[0] == 2
    assert "only the" in command("compare m.onnx z.onnx", z=model("float[N,8] x", "z = Relu(x)", outputs="z"))[1]


def test_layers_plot_and_reduce(command):
    status, said = command("compare m.onnx bad.onnx --plot error.png --reduce small.onnx", m=GOOD, bad=BAD)
    assert status == 1 and "First difference: c, tensor 3 of 5" in said
    assert ops(onnx.load("small.onnx")) == {"Sigmoid": 1} and Image.open("error.png").size == (900, 380)
    assert command("compare small.onnx --inputs small.inputs.npz --load-outputs small.expected.npz")[0] == 1


def test_reduce_grows_until_the_piece_fails_by_itself(tmp_path):
    first, second = (
        model("float[4] x", "r = Relu(x) a = Add(r, p) b = Abs(a) y = Sub(b, q)", p=p, q=100.0) for p in (100.0, 100.05)
    )
    result = onnxfit.compare(first, second, reduce=tmp_path / "small.onnx")
    assert result.first_difference == "y" and set(ops(onnx.load(tmp_path / "small.onnx"))) == {"Add", "Abs", "Sub"}
    assert list(np.load(tmp_path / "small.inputs.npz")) == ["r"]
