"""Tensors inside tuples, lists, dicts and dataclasses."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

Path = tuple[str | int, ...]


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    children = _children(value)
    if children is None:
        yield path, value
    for key, child in (children or {}).items():
        yield from leaves(child, (*path, key))


def tensors(value: Any) -> list[tuple[Path, torch.Tensor]]:
    return [(path, leaf) for path, leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def mapped(value: Any, change: Callable[[Any], Any], kind: type = torch.Tensor) -> Any:
    """The same structure, with each leaf of that kind changed, in the order of `leaves`."""
    children = _children(value)
    if children is None:
        return change(value) if isinstance(value, kind) else value
    changed: dict[Any, Any] = {key: mapped(child, change, kind) for key, child in children.items()}
    if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        return type(value)(**changed)
    return changed if isinstance(value, Mapping) else type(value)(changed.values())


def _children(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    if isinstance(value, tuple | list):
        return dict(zip(getattr(value, "_fields", range(len(value))), value))
    return None
