"""From what people call a target to the release that it means."""

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from onnxfit.errors import UsageError
from onnxfit.targets.releases import Target, intersection, onnxruntime, releases, table

_VERSIONED = re.compile(r"(trt|tensorrt|jetpack|jp|l4t)-?[vr]?(\d+(?:\.\d+)*)")
_MAJOR_RELEASES = range(5, 12)


class Resolved(NamedTuple):
    target: Target
    note: str | None  # How the name led to the release, where that is not plain.


def target_names() -> list[str]:
    return [*releases(), "onnxruntime", *(f"jetpack-{version}" for version in table()["jetpack"]), *table()["board"]]


def resolve_target(given: str) -> Resolved:
    name = _normalised(given)
    if name in ("onnxruntime", "onnx-runtime", "ort"):
        return Resolved(onnxruntime(), None)
    if re.fullmatch(r"(trt-?|tensorrt-?)?rtx(-?[\d.]+)?", name):
        return Resolved(releases()["trt-rtx"], None)
    board = name if name.startswith("jetson-") else f"jetson-{name}"
    if board in table()["board"]:
        jetpack = table()["board"][board]
        target = _of_jetpack(jetpack)
        return Resolved(target, f"{board} means its last JetPack, {jetpack}, which has {target.title}")
    if (match := _VERSIONED.fullmatch(name)) and (resolved := _by_version(*match.groups())):
        return resolved
    nearest = difflib.get_close_matches(name.replace("tensorrt", "trt"), target_names(), n=3, cutoff=0.5)
    hint = f"did you mean {' or '.join(nearest)}?" if nearest else "try trt-8.2, jetpack-4.6.1 or jetson-nano."
    raise UsageError(f"unknown target '{given}'; {hint} `onnxfit explain targets` lists them all")


def resolve_targets(given: Sequence[str]) -> Resolved:
    """One target that accepts what all of these do."""
    if not given:
        raise UsageError("name a target, such as trt-8.2, jetpack-4.6.1 or jetson-nano")
    each = [resolve_target(name) for name in given]
    notes = dict.fromkeys(resolved.note for resolved in each if resolved.note)
    return Resolved(intersection(frozenset(resolved.target for resolved in each)), "; ".join(notes) or None)


def release_number(given: str) -> str | None:
    """The TensorRT that a target's name asks for, such as 10.7, which its tables may only approximate."""
    match, target = _VERSIONED.fullmatch(_normalised(given)), resolve_target(given).target
    if match and match[1] in ("trt", "tensorrt"):
        return ".".join(str(int(part)) for part in match[2].split(".")[:2])
    return target.name.removeprefix("trt-") if is_jetson(given) else None


def is_jetson(given: str) -> bool:
    name = _normalised(given)
    return resolve_target(given).target.is_tensorrt and not name.startswith(("trt", "tensorrt", "rtx"))


def _normalised(given: str) -> str:
    return re.sub(r"[\s_]+", "-", given.strip().lower())


def _by_version(kind: str, version: str) -> Resolved | None:
    if kind in ("trt", "tensorrt"):
        known = _at_or_below(version, (name.removeprefix("trt-") for name in releases() if name != "trt-rtx"))
        if known is None or _numbers(version)[0] not in _MAJOR_RELEASES:
            return None
        note = f"TensorRT {version} is treated as {known}, the nearest known release at or below it"
        return Resolved(releases()[f"trt-{known}"], None if known == version else note)
    if kind == "l4t":
        jetpacks = {l4t: jetpack for jetpack, (_, l4t) in table()["jetpack"].items()}
        l4t = _at_or_below(version, jetpacks)
        if l4t is None or _numbers(l4t)[0] != _numbers(version)[0]:
            return None
        target = _of_jetpack(jetpacks[l4t])
        return Resolved(target, f"L4T {version} is JetPack {jetpacks[l4t]}, which has {target.title}")
    known = _at_or_below(version, table()["jetpack"])
    if known is None or _numbers(version)[0] > _numbers(list(table()["jetpack"])[-1])[0]:
        return None
    target = _of_jetpack(known)
    mapped = "" if known == version else f"{version} is treated as {known}, the nearest known at or below it; "
    return Resolved(target, f"JetPack {mapped}{known} has {target.title}")


def _of_jetpack(version: str) -> Target:
    return releases()[f"trt-{table()['jetpack'][version][0]}"]


def _numbers(version: str) -> tuple[int, ...]:
    return (*map(int, version.split(".")), 0, 0, 0)[:4]


def _at_or_below(version: str, known: Iterable[str]) -> str | None:
    return max((entry for entry in known if _numbers(entry) <= _numbers(version)), key=_numbers, default=None)
