"""Example inputs: from shapes on a command line, and the variations that show what tracing froze."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import torch

from onnxfit.errors import UsageError

Tensors: TypeAlias = dict[str, torch.Tensor]
Axes: TypeAlias = dict[str, dict[int, str]]  # For each input, the names of its dynamic axes.
Accepts: TypeAlias = Callable[[Tensors], bool]

_WHOLE_NUMBERS = re.compile(r"(^|_)(ids?|tokens?|indices|index|lengths?|attention_mask|pixel_mask)$")


def from_shapes(shapes: Mapping[str, Sequence[int | str]], types: Mapping[str, str], most_id: int) -> Tensors:
    random, tensors = torch.Generator().manual_seed(0), {}
    for name, dims in shapes.items():
        shape = [size if isinstance(size, int) else _usual(axis, dims) for axis, size in enumerate(dims)]
        dtype = getattr(torch, types.get(name) or ("int64" if _WHOLE_NUMBERS.search(name) else "float32"), None)
        if not isinstance(dtype, torch.dtype):
            raise UsageError(f"'{types[name]}' is not a type; write it like float32, int64 or bool")
        if _is_mask(name):
            tensors[name] = torch.ones(shape, dtype=dtype)
        elif dtype.is_floating_point:
            tensors[name] = torch.rand(shape, generator=random).to(dtype)
        else:
            few = dtype == torch.bool or "type" in name
            tensors[name] = torch.randint(0, 2 if few else most_id, shape, generator=random).to(dtype)
    return tensors


def usual_axes(example: Tensors) -> Axes:
    """What `--dynamic` means: the batch, an image's height and width, and the length of a sequence of tokens."""
    axes: Axes = {}
    for name, tensor in example.items():
        axes[name] = {0: "batch"} if tensor.ndim > 1 else {}
        if tensor.ndim == 4:
            axes[name] |= {2: "height", 3: "width"}
        elif tensor.ndim == 2 and (not tensor.is_floating_point() or _is_mask(name)):
            axes[name] |= {1: "sequence"}
    firsts: dict[str, int] = {}
    for name, named in axes.items():
        for axis, label in named.items():  # Axes that differ in the example cannot share a name.
            if firsts.setdefault(label, example[name].shape[axis]) != example[name].shape[axis]:
                named[axis] = f"{name}_{label}"
    return axes


def sizes_of(example: Tensors, axes: Axes) -> dict[str, int]:
    return {label: example[name].shape[axis] for name, named in axes.items() for axis, label in named.items()}


def other_sizes(example: Tensors, axes: Axes, accepts: Accepts) -> dict[str, int]:
    """For each dynamic axis a second length, where the module takes one."""
    found: dict[str, int] = {}
    for turn, (label, size) in enumerate(sizes_of(example, axes).items()):
        is_image = size >= 32 and any(example[n].ndim > 3 for n, named in axes.items() if label in named.values())
        steps = (32 * (turn + 1), 64 * turn + 64, size, -32) if is_image else (2 + turn, size, -1, 1)
        tried = (size + step for step in steps if size + step > 0)
        if length := next((n for n in tried if accepts(resized(example, axes, found | {label: n}))), None):
            found[label] = length
    return found


def resized(example: Tensors, axes: Axes, sizes: Mapping[str, int]) -> Tensors:
    """The example's own elements, repeated or cut."""
    result = dict(example)
    for name, named in axes.items():
        for axis, label in named.items():
            if label in sizes and (old := result[name].shape[axis]):
                positions = torch.arange(sizes[label], device=result[name].device) % old
                result[name] = result[name].index_select(axis, positions)
    return result


def variations(example: Tensors) -> Iterator[tuple[str, Tensors]]:
    """A trace keeps only the branches that the example took, and these take others."""
    yield "other values", with_other_values(example)
    if any(tensor.is_floating_point() and tensor.any() for tensor in example.values()):
        yield (
            "the example negated",
            {n: -x if x.is_floating_point() and not _is_mask(n) else x for n, x in example.items()},
        )


def with_other_values(example: Tensors) -> Tensors:
    random, result = torch.Generator().manual_seed(1), {}
    for name, tensor in example.items():
        if _is_mask(name):
            result[name] = padded({name: tensor})[name]
        elif tensor.is_floating_point() and tensor.numel():
            extent = float(tensor.nan_to_num(0, 0, 0).abs().max()) or 1
            result[name] = (torch.rand(tensor.shape, generator=random) * extent).to(tensor)
        else:
            order = torch.randperm(tensor.numel(), generator=random).to(tensor.device)
            result[name] = tensor.reshape(-1)[order].reshape(tensor.shape)
    return result


def padded(example: Tensors) -> Tensors:
    """A mask of ones lets a model skip its masking, so the last quarter of one is cleared."""
    result = dict(example)
    for name, tensor in example.items():
        if _is_mask(name) and tensor.ndim and tensor.shape[-1] > 1 and bool((tensor == 1).all()):
            result[name] = tensor.clone()
            result[name][..., -max(tensor.shape[-1] // 4, 1) :] = 0
    return result


def _is_mask(name: str) -> bool:
    return "mask" in name.lower()


def _usual(axis: int, dims: Sequence[int | str]) -> int:
    return 1 if axis == 0 and len(dims) > 1 else 3 if axis == 1 and len(dims) > 3 else 256 if len(dims) > 3 else 16
