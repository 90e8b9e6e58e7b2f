"""Jetson boards, their chips, and the JetPack versions that they run."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from onnxfit.targets.tables import is_in_series, parse_version, table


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
    precisions: str = ""  # Those of 8 bits that it runs fast.


@dataclass(frozen=True, kw_only=True)
class Board:
    name: str
    device: Device
    jetpacks: tuple[JetPack, ...]  # All that it runs, oldest first.
    editions: frozenset[str]  # Words that may stand beside its name, and change nothing for a model.


@cache
def jetpacks() -> dict[str, JetPack]:
    rows = table()["jetpack"].items()
    return {version: JetPack(version=version, tensorrt=tensorrt, l4t=l4t) for version, (tensorrt, l4t) in rows}


@cache
def boards() -> dict[str, Board]:
    devices = {name: Device(name=name, **row) for name, row in table()["device"].items()}
    return {
        name: Board(
            name=name,
            device=devices[row["device"]],
            jetpacks=_within(row["jetpacks"]),
            editions=frozenset(row.get("editions", "").split()),
        )
        for name, row in table()["board"].items()
    }


def lines_in_use(among: Iterable[JetPack]) -> list[JetPack]:
    oldest = parse_version(table()["jetson"]["in_use_from"])
    return lines_of(jetpack for jetpack in among if parse_version(jetpack.version) >= oldest)


def lines_of(among: Iterable[JetPack]) -> list[JetPack]:
    """A line is the JetPacks with one TensorRT release. Its last stands for it."""
    return list({jetpack.tensorrt: jetpack for jetpack in among}.values())


def _within(ranges: str) -> tuple[JetPack, ...]:
    spans = [part.split("..") for part in ranges.split()]
    return tuple(
        jetpack
        for version, jetpack in jetpacks().items()
        if any(
            parse_version(first) <= parse_version(version)
            and (parse_version(version) <= parse_version(last) or is_in_series(version, last))
            for first, last in spans
        )
    )
