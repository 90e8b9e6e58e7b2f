"""What a target's trtexec takes. `targets/data/trtexec.toml` has that for each release."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from onnxfit.errors import UsageError
from onnxfit.graph.dtypes import Array
from onnxfit.targets.releases import Target
from onnxfit.targets.tables import parse_version, table

_RTX = "rtx"
_JETPACK_FOLDER = "/usr/src/tensorrt/bin"  # It is not on the PATH.


@dataclass(frozen=True, kw_only=True)
class Trtexec:
    program: str
    always: list[str]
    build_only: list[str]
    no_tf32: list[str]
    switches: list[str]
    strong_typing: Literal["never", "optional", "always"]
    names_layers: bool
    workspace: str
    default_workspace: int  # In MiB. With 0 it is left to trtexec.
    loads_inputs: bool
    inference: list[str]
    narrowed: dict[str, str]  # The element types that a binding has in place of the model's.
    quotes_colons: bool

    def as_bound(self, name: str, array: Array) -> bytes:
        """The bytes that the engine's binding takes. trtexec reads them without a look at their type."""
        bound = array.astype(np.dtype(self.narrowed.get(array.dtype.name, array.dtype)).newbyteorder("<"))
        if array.dtype.kind == "i" and (bound != array).any():
            raise UsageError(f"'{name}' holds numbers beyond 32 bits, which this TensorRT cannot bind")
        return bound.tobytes()

    def listed(self, flag: str, entries: Mapping[str, str]) -> list[str]:
        """The flag with a text for each name, or nothing if there are none."""
        quoted = {f"'{name}'" if self.quotes_colons and ":" in name else name: text for name, text in entries.items()}
        return [f"--{flag}={','.join(f'{name}:{text}' for name, text in quoted.items())}"] if entries else []


def trtexec_of(release: Target) -> Trtexec:
    """Of one release of TensorRT, classic or RTX."""
    facts: dict[str, Any] = {}
    for since, changes in table("trtexec").items():
        if release.is_rtx or (since != _RTX and parse_version(since) <= parse_version(release.tensorrt or "0")):
            facts |= changes
    if release.jetpack:
        facts["program"] = f"{_JETPACK_FOLDER}/{facts['program']}"
    return Trtexec(**facts)


def builders_of(target: Target) -> list[Target]:
    """The releases that each build an engine of their own for a target, oldest first."""
    return list(target.lines) if target.is_tensorrt else []


def has_fp16_switch(target: Target) -> bool:
    return all("fp16" in trtexec_of(release).switches for release in builders_of(target))


def require_checking(target: Target) -> None:
    """That trtexec can run an engine on given inputs, as a bundle needs."""
    if target.is_rtx or not target.is_tensorrt:
        raise UsageError("a bundle is for a board's trtexec, so it needs a JetPack or a classic TensorRT as its target")
    for release in builders_of(target):
        if not trtexec_of(release).loads_inputs:
            raise UsageError(f"trtexec of {release.title} cannot load inputs, so no numbers can be checked with it")


def require_listable(role: str, name: str) -> None:
    if not name.isprintable() or set(name) & set(",'\"\\"):
        raise UsageError(f"trtexec cannot handle the name of {role} '{name}'; change it with `onnxfit edit --rename`")


def require_usable(role: str, name: str, type_name: str) -> None:
    require_listable(role, name)
    if type_name == "int8" or (type_name, role) == ("uint8", "output"):
        cause = "feeds it as float32" if role == "input" else "prints it as characters"
        raise UsageError(f"{role} '{name}' is {type_name}, and trtexec {cause}; see `onnxfit edit --{role}-type`")
