"""An engine that is called like the module that it was made from. It has never run on hardware, only on a fake."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from onnxfit.errors import UsageError
from onnxfit.exporters import nesting
from onnxfit.runtimes.base import RunFailure
from onnxfit.runtimes.engine import Buffer, Engine, Port


class EngineModule(torch.nn.Module):  # type: ignore[misc]
    """It reads and writes PyTorch's own tensors, on the current stream. `plan` is the serialised engine."""

    def __init__(
        self,
        engine: Engine,
        plan: bytes,
        device: torch.device,
        arguments: list[str],
        inputs: dict[nesting.Path, str],
        outputs: list[str],
        structure: Any,
    ) -> None:
        super().__init__()
        self.plan, self._engine, self._device = plan, engine, device
        self._arguments, self._inputs, self._outputs, self._structure = arguments, inputs, outputs, structure

    def forward(self, *positional: Any, **named: Any) -> Any:
        given = dict(nesting.tensors(dict(zip(self._arguments, positional)) | named))
        if given.keys() != self._inputs.keys():
            raise UsageError(f"the engine takes the tensors of its example: {', '.join(self._inputs.values())}")
        by_name = {name: given[path] for path, name in self._inputs.items()}
        tensors = {port.name: self._bound(by_name[port.name], port) for port in self._engine.inputs}
        blocks: dict[str, torch.Tensor] = {}

        def allocate(name: str, size: int) -> int:
            blocks[name] = torch.empty(max(size, 1), dtype=torch.uint8, device=self._device)
            return blocks[name].data_ptr()

        buffers = {name: Buffer(tensor.data_ptr(), tuple(tensor.shape)) for name, tensor in tensors.items()}
        try:
            with _stream_on(self._device) as stream:
                results = self._engine.enqueue(buffers, allocate, stream)
        except RunFailure as failure:
            raise UsageError(str(failure)) from failure
        outputs = {}
        for port in self._engine.outputs:
            shape = results[port.name].shape
            outputs[port.name] = (
                blocks[port.name][: math.prod(shape) * port.dtype.itemsize].view(_type(port)).view(shape)
            )
        ordered = (outputs[name] for name in self._outputs)
        return nesting.mapped(self._structure, lambda _: next(ordered))

    def _bound(self, tensor: torch.Tensor, port: Port) -> torch.Tensor:
        return tensor.detach().to("cpu" if port.on_host else self._device, _type(port)).contiguous()


@contextmanager
def _stream_on(device: torch.device) -> Iterator[int]:
    with torch.cuda.device(device):
        yield torch.cuda.current_stream().cuda_stream


def _type(port: Port) -> torch.dtype:
    return getattr(torch, port.dtype.name)
