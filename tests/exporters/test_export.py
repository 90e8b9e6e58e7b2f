import copy
import dataclasses
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import ops, run

import onnxfit

torch = pytest.importorskip("torch", reason="needs the torch extra")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Hardswish())
        self.gain = torch.full((1, 4, 1, 1), 1.5)  # Neither a parameter nor a buffer.

    def forward(self, images):
        y = self.layers(images) * self.gain
        y[:, :2] = y[:, :2] * 2
        return y


def calling(function):
    return type("Calling", (nn.Module,), {"forward": staticmethod(function)})()


def bindings(result):
    return {b.name: b.shape for b in (*result.fix.after.inputs, *result.fix.after.outputs)}


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_the_opset_asked_for_in_one_file_with_pytorch_s_numbers(tmp_path, exporter):
    net, x = Net(), torch.randn(1, 3, 8, 8)
    result = onnxfit.export(net, x, "jetpack-4.5", tmp_path / "m.onnx", dynamic=True, exporter=exporter)
    assert result.ok and {s.compared_with for s in result.fix.verification.samples} == {"PyTorch"}
    proto, other = onnx.load(tmp_path / "m.onnx"), torch.randn(5, 3, 11, 9)
    assert proto.opset_import[0].version == 11 and [path.name for path in tmp_path.iterdir()] == ["m.onnx"]
    assert not {"ScatterND", "HardSwish", "BatchNormalization", "Dropout"} & set(ops(proto))
    assert bindings(result)["images"] == ["batch", 3, "height", "width"] and bindings(result)["output"][:2] == [
        "batch",
        4,
    ]
    np.testing.assert_allclose(run(proto, {"images": other.numpy()})[0], net.eval()(other).detach(), atol=1e-5)
    assert str(Path(__file__).parent).encode() not in (tmp_path / "m.onnx").read_bytes()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_caller_s_module_stays_as_it_was(device, dtype):
    net, x = Net().to(device, dtype).train(), torch.randn(2, 3, 8, 8).to(device, dtype)
    net.gain = net.gain.to(device, dtype)
    before, example, state = copy.deepcopy(net.state_dict()), x.clone(), torch.random.get_rng_state()
    result = onnxfit.export(net, x, opset=12, exporter="torchscript")
    assert (
        result.fix.verification.status == "verified"
        and result.fix.after.opset == 12
        and result.fix.after.inputs[0].type == "float32"
    )
    assert all(part.training for part in net.modules()) and all(p.requires_grad for p in net.parameters())
    assert all(
        torch.equal(now, before[key]) and (now.dtype, now.device) == (before[key].dtype, before[key].device)
        for key, now in net.state_dict().items()
    )
    assert net.gain.dtype == dtype and torch.equal(x, example) and torch.equal(state, torch.random.get_rng_state())


@pytest.mark.parametrize("half_io", [False, True])
def test_half_needs_no_gpu(half_io):
    result = onnxfit.export(
        Net(), torch.zeros(1, 3, 8, 8), "trt-8.2", half=True, half_io=half_io, exporter="torchscript"
    )
    onnx.checker.check_model(result.model, full_check=True)
    assert result.fix.half.status == "verified" and result.fix.half.weight_share > 0.9
    assert result.fix.after.inputs[0].type == ("float16" if half_io else "float32")


def test_a_module_that_names_its_own_type_is_exported_in_it():
    class Halving(nn.Linear):
        def forward(self, x):
            return super().forward(x.half())

    result = onnxfit.export(Halving(4, 2).half(), torch.rand(1, 4), exporter="torchscript")
    assert result.ok and result.fix.after.outputs[0].type == "float16" and "runs only as it is" in result.notes[0]


@dataclasses.dataclass
class Boxes:
    corners: object
    extra: object = None


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_nested_inputs_and_outputs_get_their_names(exporter):
    def forward(left, pair, scale=1, *, mask=None):
        return {
            "sum": left + pair["a"] * scale,
            "parts": [pair["b"].neg(), None, Boxes(left * mask)],
            "left": left,
            "count": 3,
        }

    x = torch.rand(2, 3)
    result = onnxfit.export(
        calling(forward), {"left": x, "pair": {"a": x, "b": x.numpy()}, "scale": 2, "mask": x}, exporter=exporter
    )
    assert list(bindings(result)) == [
        "left",
        "pair_a",
        "pair_b",
        "mask",
        "sum",
        "parts_0",
        "parts_2_corners",
        "left_out",
    ]
    assert result.fix.verification.status == "verified" and "not tensors are left out: int" in result.notes[0]


def test_the_older_exporter_takes_over():
    result = onnxfit.export(
        calling(lambda x: x + float(torch.tensor(x.shape[0]).numpy()) + x[x > 2].sum()), torch.rand(3)
    )
    assert (result.ok, result.exporter, [attempt.exporter for attempt in result.failures]) == (
        True,
        "torchscript",
        ["dynamo"],
    )


def test_both_errors_are_reported(tmp_path):
    result = onnxfit.export(
        calling(lambda x: torch.linalg.eigvalsh(x @ x.T)), torch.rand(3, 3), output=tmp_path / "m.onnx"
    )
    assert not result.ok and [attempt.exporter for attempt in result.failures] == ["dynamo", "torchscript"]
    assert all("eig" in attempt.error for attempt in result.failures) and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "function, dynamic",
    [
        (lambda x: x * 2 if x.sum() > 0 else x - 1, False),
        (lambda x: x * torch.from_numpy(x.numpy().copy()), False),
        (lambda x: x / len(x), True),
        (lambda x: x * (1 + 0.001 * int(x.shape[0])), True),
    ],
)
def test_what_a_trace_froze_is_caught(tmp_path, function, dynamic):
    result = onnxfit.export(
        calling(function), torch.rand(2, 4), output=tmp_path / "m.onnx", dynamic=dynamic, exporter="torchscript"
    )
    assert not result.ok and result.fix.verification.status == "mismatch" and not list(tmp_path.iterdir())


def test_an_epsilon_survives_since_the_exporter_does_not_fold():
    proto = onnxfit.export(calling(lambda x: torch.log(x + 1e-10)), torch.rand(4)).model
    assert np.isfinite(run(proto, {"x": np.zeros(4)})[0]).all()


def test_random_output_is_not_called_verified():
    module = calling(lambda x: x + torch.randn_like(x))
    assert onnxfit.export(module, torch.rand(4), exporter="torchscript").fix.verification.status == "inconclusive"
    assert not onnxfit.export(module, torch.rand(4), exporter="torchscript", strict=True).ok


def test_an_axis_that_the_module_fixes():
    module, x = nn.Sequential(nn.Flatten(), nn.Linear(3 * 64 * 64, 2)), torch.rand(1, 3, 64, 64)
    result = onnxfit.export(nn.DataParallel(module), x, dynamic=True, exporter="torchscript")
    assert bindings(result)["input"] == ["batch", 3, 64, 64] and "only one height and width" in result.notes[0]
    with pytest.raises(onnxfit.UsageError, match="'rows' cannot be dynamic"):
        onnxfit.export(module, x, dynamic={"input": {2: "rows"}})


def test_a_refusal_names_the_source_line():
    class Finder(nn.Module):
        def forward(self, x):
            return x.nonzero()

    result = onnxfit.export(Finder(), torch.rand(4), "trt-8.2", exporter="dynamo")
    assert not result.ok and any(
        (finding.source or "").startswith("test_export.py:") for finding in result.fix.findings
    )


def test_without_pytorch_one_line_gives_the_command(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    status, said = command("export timm:resnet18 -o m.onnx")
    assert status == 2 and said.count("\n") == 1 and "pip install" in said and "[torch]" in said


def test_int8_needs_real_inputs_and_not_the_example(tmp_path):
    rows = np.random.default_rng(0).standard_normal((12, 3, 8, 8), np.float32)
    options = {"example_inputs": torch.from_numpy(rows[:1]), "int8": True, "exporter": "torchscript"}
    with pytest.raises(onnxfit.UsageError):
        onnxfit.export(Net(), target="trt-8.5", output=tmp_path / "m.onnx", **options)
    result = onnxfit.export(Net(), target="trt-8.5", output=tmp_path / "m.onnx", inputs={"images": rows}, **options)
    assert result.fix.half.status == "verified" and ops(onnx.load(tmp_path / "m.onnx"))["QuantizeLinear"] == 2


def test_the_first_of_a_stack_of_calibration_samples_is_the_example():
    stack = {"images": np.random.default_rng(0).standard_normal((8, 3, 8, 8), np.float32)}
    result = onnxfit.export(Net(), target="trt-8.5", int8=True, inputs=stack, exporter="torchscript")
    assert result.ok and result.fix.half.status == "verified" and ops(result.model)["QuantizeLinear"] == 2
    assert bindings(result)["images"] == [1, 3, 8, 8]
