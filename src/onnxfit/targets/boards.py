"""Jetson boards, their chips, and the JetPack versions that they run."""

from dataclasses import dataclass
from functools import cache

from onnxfit.targets.tables import table


@dataclass(frozen=True, kw_only=True)
class JetPack:
    version: str
    tensorrt: str
    l4t: str  # Its first.


@dataclass(frozen=True, kw_only=True)
class Device:
    name: str
    gpu: str
    compute_capability: str


@dataclass(frozen=True, kw_only=True)
class Board:
    name: str
    device: Device
    last_jetpack: JetPack


@cache
def jetpacks() -> dict[str, JetPack]:
    rows = table()["jetpack"].items()
    return {version: JetPack(version=version, tensorrt=tensorrt, l4t=l4t) for version, (tensorrt, l4t) in rows}


@cache
def boards() -> dict[str, Board]:
    devices = {name: Device(name=name, **row) for name, row in table()["device"].items()}
    return {
        name: Board(name=name, device=devices[row["device"]], last_jetpack=jetpacks()[row["jetpack"]])
        for name, row in table()["board"].items()
    }
