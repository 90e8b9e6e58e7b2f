"""On a FAKE TensorRT whose "GPU" is the CPU, and on a real GPU where there is one."""

from contextlib import nullcontext

import pytest

import onnxfit

torch = pytest.importorskip("torch", reason="needs the torch extra")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 3)

    def forward(self, x, offset):
        y = self.layer(x) + offset
        return {"scores": y, "pair": (y.relu(), y.sum(1))}


@pytest.fixture
def fake_gpu(fake_tensorrt, monkeypatch):
    fake_tensorrt("10.3.0")
    monkeypatch.setattr("onnxfit.pipeline.compile._current_gpu", lambda: torch.device("cpu"))
    monkeypatch.setattr("onnxfit.exporters.engine_module._stream_on", lambda device: nullcontext(0))
    return "cpu"


@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize("hardware", ["fake", pytest.param("real", marks=needs_gpu)])
def test_it_is_called_like_the_module(request, hardware, fp16):
    device = request.getfixturevalue("fake_gpu") if hardware == "fake" else "cuda"
    net, example = Net().to(device), [torch.rand(2, 4, device=device), torch.rand(2, 1, device=device)]
    compiled = onnxfit.compile(net, example, fp16_mode=fp16, min_shapes=[(1, 4), (1, 1)], max_shapes=[(8, 4), (8, 1)])
    x, offset = torch.rand(4, 5, device=device).T, torch.rand(5, 1, device=device)
    first, _ = compiled(x, offset=offset), compiled(-x, offset)
    torch.testing.assert_close(first, net(x, offset), atol=1e-2, rtol=1e-2)
    with pytest.raises(onnxfit.UsageError, match=r"takes from \[1, 4\] to \[8, 4\]"):
        compiled(x.repeat(2, 1), offset.repeat(2, 1))


def test_a_wrong_engine_is_never_returned_on_a_fake(fake_gpu, monkeypatch):
    monkeypatch.setenv("FAKE_FAULT", "wrong")
    with pytest.raises(onnxfit.UsageError, match="differs from PyTorch"):
        onnxfit.compile(torch.nn.Linear(4, 3), torch.rand(1, 4))


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_with_no_gpu_it_says_so_in_one_line():
    with pytest.raises(onnxfit.UsageError, match=r"^[^\n]*needs an NVIDIA GPU[^\n]*$"):
        onnxfit.compile(Net(), [torch.rand(2, 4), torch.rand(2, 1)])
