"""A module as ONNX sees it: named tensors in, named tensors out."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from onnxfit.errors import UsageError
from onnxfit.exporters import nesting


@dataclass(frozen=True)
class Arguments:
    positional: tuple[Any, ...]
    named: dict[str, Any]

    @staticmethod
    def of(example: Any, module: torch.nn.Module) -> "Arguments":
        """From one tensor, a tuple or list of arguments, or a dict of keyword arguments."""
        if isinstance(example, Arguments):
            return example
        example = nesting.mapped(example, torch.tensor, np.ndarray)
        if isinstance(example, Mapping):
            known = parameter_names(module)
            is_one_dict = len(known) == 1 and known[0] not in example
            return Arguments((example,), {}) if is_one_dict else Arguments((), dict(example))
        return Arguments(tuple(example) if isinstance(example, tuple | list) else (example,), {})

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [tensor for _, tensor in nesting.tensors(self)]

    def holding(self, tensors: Iterable[torch.Tensor]) -> "Arguments":
        remaining = iter(tensors)
        return nesting.mapped(self, lambda _: next(remaining))

    def positional_names(self, module: torch.nn.Module) -> list[str]:
        return [*parameter_names(module), *(f"input_{index}" for index in range(len(self.positional)))]

    def paths(self, module: torch.nn.Module) -> dict[nesting.Path, str]:
        """Each tensor's name, by its parameter and its place within that."""
        named = dict(zip(self.positional_names(module), self.positional)) | self.named
        return {path: "_".join(map(str, path)) for path, _ in nesting.tensors(named)}

    def names(self, module: torch.nn.Module) -> list[str]:
        return list(self.paths(module).values())


class Flat(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: torch.nn.Module, arguments: Arguments) -> None:
        super().__init__()
        self.model, self.training = model, False
        self._holding = arguments.holding  # Kept in a method, so that the exporter does not take the examples as data.

    def nested(self, *tensors: torch.Tensor) -> Any:
        arguments = self._holding(tensors)
        return self.model(*arguments.positional, **arguments.named)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results: list[torch.Tensor] = []
        for _, result in nesting.tensors(self.nested(*tensors)):  # One tensor can carry only one name.
            results.append(result.clone() if any(result is other for other in (*tensors, *results)) else result)
        return tuple(results)

    def train(self, mode: bool = True) -> "Flat":
        return self  # The exporters call this, and a module from torch.export refuses it.


def parameter_names(module: torch.nn.Module) -> list[str]:
    if isinstance(module, torch.jit.ScriptModule):
        return [argument.name.split(".")[0] for argument in module.forward.schema.arguments[1:]]
    parameters = inspect.signature(module.forward).parameters.values()
    return [entry.name for entry in parameters if entry.kind not in (entry.VAR_POSITIONAL, entry.VAR_KEYWORD)]


def output_names(result: Any, taken: Sequence[str]) -> list[str]:
    """Keys and fields name an output; positions only number it."""
    paths = [path for path, _ in nesting.tensors(result)]
    if not paths:
        raise UsageError(f"the module returns {type(result).__name__}, which holds no tensor")
    names: list[str] = []
    for path in paths:
        is_named = any(isinstance(key, str) for key in path)
        while is_named and isinstance(path[0], int) and len({other[:1] for other in paths}) == 1:
            path = path[1:]
        if not (is_named and isinstance(path[0], str)):
            path = ("output", *path) if len(paths) > 1 else ("output",)
        name = "_".join(map(str, path))
        while name in (*taken, *names):
            name += "_out"
        names.append(name)
    return names
