"""A private copy of the caller's module, on which anything may be done."""

import copy
from typing import Any

import torch

from onnxfit.errors import UsageError
from onnxfit.exporters import nesting

_NARROW = (torch.float16, torch.bfloat16)
_WRAPPERS = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


def unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    """Without what parallel training and `torch.compile` put around it."""
    while isinstance(module, _WRAPPERS) or "_orig_mod" in module._modules:
        module = module.module if isinstance(module, _WRAPPERS) else module._orig_mod
    return module


def is_narrow(module: torch.nn.Module) -> bool:
    return any(tensor.dtype in _NARROW for tensor in (*module.parameters(), *module.buffers()))


def moved(tensor: torch.Tensor, device: str | None, dtype: torch.dtype | None) -> torch.Tensor:
    """A copy whose floats are at least as wide as `dtype`. None leaves the device or the type."""
    if tensor.is_meta:
        raise UsageError("a tensor is on the meta device and has no data; load the weights first")
    widens = dtype is not None and tensor.is_floating_point() and tensor.dtype.itemsize < dtype.itemsize
    return tensor.detach().to(device or tensor.device, dtype if widens else tensor.dtype, copy=True)


def private_copy(module: torch.nn.Module, device: str | None, dtype: torch.dtype | None) -> torch.nn.Module:
    """In evaluation mode. Plain tensor attributes move too, which `Module.to` leaves behind."""
    memo: dict[int, Any] = {}
    for part in module.modules():
        # Copying each straight to its new place takes no memory on the GPU, and works for computed tensors.
        for _, tensor in nesting.tensors([] if isinstance(part, torch.jit.ScriptModule) else vars(part)):
            if id(tensor) not in memo:
                twin = moved(tensor, device, dtype)
                memo[id(tensor)] = torch.nn.Parameter(twin, False) if isinstance(tensor, torch.nn.Parameter) else twin
    try:
        twin = copy.deepcopy(module, memo)
    except Exception as error:
        raise UsageError(f"the module cannot be copied, and is never changed in place: {error}") from error
    done = {id(tensor) for tensor in memo.values()}
    for tensor in (*twin.parameters(), *twin.buffers()):  # TorchScript keeps its own out of reach of the memo.
        if id(tensor) not in done:
            tensor.data = moved(tensor, device, dtype)
    try:
        return twin.eval()
    except NotImplementedError:  # What torch.export made has its mode built in.
        return twin
