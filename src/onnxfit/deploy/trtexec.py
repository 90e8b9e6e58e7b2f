"""The flags of a target's trtexec. `targets/data/trtexec.toml` has them for each release."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxfit.deploy.profiles import KINDS, Profile, spelled
from onnxfit.errors import UsageError
from onnxfit.graph.dtypes import Array
from onnxfit.runtimes.engine_record import EnginePrecision
from onnxfit.targets.releases import Target
from onnxfit.targets.tables import parse_version, table


@dataclass(frozen=True, kw_only=True)
class Trtexec:
    always: list[str]
    build_only: str
    float32: list[str]
    fp16_switch: list[str]
    half_in_the_file: list[str]
    workspace: str
    default_workspace: int  # In MiB. With 0 it is left to trtexec.
    inference: list[str]
    narrowed: dict[str, str]  # The element types that a binding has in place of the model's.
    quotes_colons: bool

    @property
    def has_fp16_switch(self) -> bool:
        return bool(self.fp16_switch)

    def building(self, profile: Profile, precision: EnginePrecision, workspace: int | None) -> list[str]:
        flags = [*self.always, self.build_only]
        for index, kind in enumerate(KINDS) if profile.ranges else ():
            flags.append(self._listed(f"{kind}Shapes", {n: spelled(span[index]) for n, span in profile.ranges.items()}))
        if precision is EnginePrecision.FLOAT32:
            flags += self.float32
        else:
            flags += self.half_in_the_file if precision is EnginePrecision.IN_THE_FILE else self.fp16_switch
        if mebibytes := max(workspace >> 20, 1) if workspace else self.default_workspace:
            flags.append(self.workspace.format(mebibytes=mebibytes))
        return flags

    def feeding(self, files: Mapping[str, str], lengths: Mapping[str, list[int]]) -> list[str]:
        lists = {"loadInputs": files, "shapes": {name: spelled(row) for name, row in lengths.items()}}
        return [
            *self.always,
            *(self._listed(flag, entries) for flag, entries in lists.items() if entries),
            *self.inference,
        ]

    def as_bound(self, name: str, array: Array) -> bytes:
        """The bytes that the engine's binding takes. trtexec reads them without a look at their type."""
        bound = array.astype(np.dtype(self.narrowed.get(array.dtype.name, array.dtype)).newbyteorder("<"))
        if array.dtype.kind == "i" and (bound != array).any():
            raise UsageError(f"'{name}' holds numbers beyond 32 bits, which this TensorRT cannot bind")
        return bound.tobytes()

    def _listed(self, flag: str, entries: Mapping[str, str]) -> str:
        quoted = {f"'{name}'" if self.quotes_colons and ":" in name else name: text for name, text in entries.items()}
        return f"--{flag}={','.join(f'{name}:{text}' for name, text in quoted.items())}"


def trtexec_of(target: Target) -> Trtexec:
    if target.tensorrt is None:
        raise UsageError("a bundle is for a board's trtexec, so it needs a JetPack or a classic TensorRT as its target")
    facts: dict[str, Any] = {}
    for since, changes in table("trtexec").items():
        if parse_version(since) <= parse_version(target.tensorrt):
            facts |= changes
    if not facts:
        oldest = next(iter(table("trtexec")))
        raise UsageError(f"before TensorRT {oldest} trtexec cannot load inputs, so no numbers can be checked with it")
    return Trtexec(**facts)


def require_usable(role: str, name: str, type_name: str) -> None:
    if not name.isprintable() or set(name) & set(",'\"\\"):
        raise UsageError(f"trtexec cannot handle the name of {role} '{name}'; change it with `onnxfit edit --rename`")
    if type_name == "int8" or (type_name, role) == ("uint8", "output"):
        cause = "feeds it as float32" if role == "input" else "prints it as characters"
        raise UsageError(f"{role} '{name}' is {type_name}, and trtexec {cause}; see `onnxfit edit --{role}-type`")
