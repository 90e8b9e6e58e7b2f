"""The flags of each release's trtexec, as its `sampleOptions.cpp` parses them. No trtexec has run them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from onnxfit.deploy.profiles import KINDS, Profile, spelled
from onnxfit.errors import UsageError
from onnxfit.graph.dtypes import Array
from onnxfit.runtimes.engine_record import EnginePrecision

_OLD_WORKSPACE_MIB = 512  # Up to 8.2 the default is 16, too little for most tactics. A 2 GB Nano has this much free.


@dataclass(frozen=True)
class Trtexec:
    release: tuple[int, int]

    def __post_init__(self) -> None:
        if self.release < (7, 0):
            raise UsageError("before TensorRT 7.0 trtexec cannot load inputs, so no numbers can be checked with it")

    @property
    def has_fp16_switch(self) -> bool:
        return self.release < (11, 0)

    def building(self, profile: Profile, precision: EnginePrecision, workspace: int | None) -> list[str]:
        flags = [*self._batch(), "--skipInference" if self.release >= (8, 6) else "--buildOnly"]
        for index, kind in enumerate(KINDS) if profile.ranges else ():
            flags.append(self._listed(f"{kind}Shapes", {n: spelled(span[index]) for n, span in profile.ranges.items()}))
        if precision is EnginePrecision.FLOAT32:
            if self.release >= (7, 1):
                flags.append("--noTF32")
        elif self.has_fp16_switch:
            is_typed = precision is EnginePrecision.IN_THE_FILE and self.release >= (10, 0)
            flags.append("--stronglyTyped" if is_typed else "--fp16")
        mebibytes = workspace and max(workspace >> 20, 1)
        if self.release < (8, 4):
            return [*flags, f"--workspace={mebibytes or _OLD_WORKSPACE_MIB}"]
        return [*flags, f"--memPoolSize=workspace:{mebibytes}"] if mebibytes else flags

    def feeding(self, files: Mapping[str, str], lengths: Mapping[str, list[int]]) -> list[str]:
        flags = self._batch()
        if files:
            flags.append(self._listed("loadInputs", files))
        if lengths:
            flags.append(self._listed("shapes", {name: spelled(row) for name, row in lengths.items()}))
        if self.release >= (11, 0):  # From 11 on, inputs stay on the host.
            flags.append("--includeDataTransfers")
        return flags

    def as_bound(self, name: str, array: Array) -> bytes:
        """The bytes that the engine's binding takes. trtexec reads them without a look at their type."""
        narrower = {"float64": "float32"} | ({"int64": "int32"} if self.release < (9, 0) else {})
        bound = array.astype(np.dtype(narrower.get(array.dtype.name, array.dtype)).newbyteorder("<"))
        if array.dtype.kind == "i" and (bound != array).any():
            raise UsageError(f"'{name}' holds numbers beyond 32 bits, which this TensorRT cannot bind")
        return bound.tobytes()

    def _batch(self) -> list[str]:
        return ["--explicitBatch"] if self.release < (8, 2) else []

    def _listed(self, flag: str, entries: Mapping[str, str]) -> str:
        quote = self.release == (7, 0)  # It alone splits at the first colon.
        named = (f"'{name}':{text}" if quote and ":" in name else f"{name}:{text}" for name, text in entries.items())
        return f"--{flag}={','.join(named)}"


def require_usable(role: str, name: str, type_name: str) -> None:
    if not name.isprintable() or set(name) & set(",'\"\\"):
        raise UsageError(f"trtexec cannot handle the name of {role} '{name}'; change it with `onnxfit edit --rename`")
    if type_name == "int8" or (type_name, role) == ("uint8", "output"):
        cause = "feeds it as float32" if role == "input" else "prints it as characters"
        raise UsageError(f"{role} '{name}' is {type_name}, and trtexec {cause}; see `onnxfit edit --{role}-type`")
