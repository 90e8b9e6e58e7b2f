"""The module that is being exported, and PyTorch as the judge of what it computes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import torch

from onnxfit.errors import OnnxfitError, UsageError
from onnxfit.exporters import copies, nesting
from onnxfit.exporters.examples import Tensors
from onnxfit.exporters.signature import Arguments, Flat, output_names
from onnxfit.runtimes.base import Feeds, Outputs, RunFailure, one_line
from onnxfit.verify.stand_ins import nudged


class TorchSubject:
    def __init__(
        self, module: torch.nn.Module, arguments: Arguments, inputs: Sequence[str], outputs: Sequence[str], device: str
    ) -> None:
        """Names that are not given come from the module's signature and from what it returns."""
        self._module, self._arguments, self.notes = copies.unwrapped(module), arguments, list[str]()
        names = _overlaid(inputs, arguments.names(self._module), "inputs")
        if not names:
            raise UsageError("the example inputs hold no tensor")
        self._place: tuple[str | None, torch.dtype | None] = ("cpu", torch.float32)
        result = self._settle(dict(zip(names, arguments.tensors)), device)
        self.outputs = _overlaid(outputs, output_names(result, names), "outputs")
        if shared := set(names) & set(self.outputs):
            raise UsageError(f"'{shared.pop()}' names both an input and an output")
        self.ranks = [tensor.ndim for _, tensor in nesting.tensors(result)]
        self.structure = nesting.mapped(result, lambda _: torch.empty(0))
        if others := {type(x).__name__ for _, x in nesting.leaves(result) if not torch.is_tensor(x) and x is not None}:
            self.notes.append(f"outputs that are not tensors are left out: {', '.join(sorted(others))}")

    def fresh(self) -> Flat:
        """A copy for one exporter, since a failed attempt can leave its placeholders in the module."""
        return Flat(copies.private_copy(self._module, *self._place), self._arguments)

    def accepts(self, tensors: Tensors) -> bool:
        with suppress(RunFailure):
            return bool(self.run(as_feeds(tensors)))
        return False

    def run(self, feeds: Feeds) -> Outputs:
        return self._outputs(self._judge, feeds, self._judge_device, None)

    def wavering(self, feeds: Feeds) -> Iterator[Outputs]:
        """What rounding alone does to the outputs: the smallest changes to the inputs, and a run in float64."""
        random = np.random.default_rng(0)
        with suppress(RunFailure):
            for steps in (1, 4):
                yield self.run({name: nudged(array, random, steps) for name, array in feeds.items()})
            precise = Flat(copies.private_copy(self._module, "cpu", torch.float64), self._arguments)
            yield self._outputs(precise, feeds, "cpu", torch.float64)

    def _settle(self, given: Tensors, device: str) -> object:
        """Float32 on the CPU, unless the module's own code names a device or a type."""
        failures = []
        for self._place in (("cpu", torch.float32), (None, torch.float32), ("cpu", None), (None, None)):
            self.example = {name: copies.moved(tensor, *self._place) for name, tensor in given.items()}
            self._judge_device = device if self._place[0] else None
            self._judge = Flat(copies.private_copy(self._module, self._judge_device, self._place[1]), self._arguments)
            try:
                with torch.no_grad():
                    result = self._judge.nested(
                        *(copies.moved(x, self._judge_device, None) for x in self.example.values())
                    )
            except OnnxfitError:
                raise
            except Exception as error:
                failures.append(error)
                continue
            if copies.is_narrow(self._module):
                widened = "is exported in float32, which holds its weights exactly; --half converts the result"
                self.notes.append(f"the half-precision module {widened if self._place[1] else 'runs only as it is'}")
            return result
        shapes = ", ".join(f"{name} {str(x.dtype).removeprefix('torch.')}{list(x.shape)}" for name, x in given.items())
        raise UsageError(f"the module does not run on {shapes}: {describe(failures[0])}") from failures[0]

    def _outputs(self, flat: Flat, feeds: Feeds, device: str | None, dtype: torch.dtype | None) -> Outputs:
        try:
            with torch.no_grad():
                given = (torch.tensor(feeds[name]).to(x) if name in feeds else x for name, x in self.example.items())
                results = flat(*(copies.moved(tensor, device, dtype) for tensor in given))
            return as_feeds(dict(zip(self.outputs, results, strict=True)))
        except Exception as error:
            raise RunFailure(describe(error)) from error


def as_feeds(tensors: Tensors) -> Feeds:
    wide = {name: x.float() if x.dtype == torch.bfloat16 else x for name, x in tensors.items()}
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in wide.items()}


def describe(error: BaseException) -> str:
    """PyTorch wraps the cause in pages of advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    text = str(error).strip()
    gist = text.splitlines()[-1] if "Traceback of TorchScript" in text else text.split("\n\n")[0]
    return one_line(f"{type(error).__name__}: {gist}")


def _overlaid(given: Sequence[str], found: list[str], role: str) -> list[str]:
    names = [name or own for name, own in zip(given, found)] + found[len(given) :]
    if len(given) > len(found) or len(set(names)) < len(names):
        raise UsageError(f"the module has {len(found)} {role} ({', '.join(found)}), and each needs one name of its own")
    return names
