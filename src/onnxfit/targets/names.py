"""From what people call a target to the release that it means."""

import difflib
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from onnxfit.errors import UsageError
from onnxfit.targets.boards import Board, JetPack, boards, jetpacks
from onnxfit.targets.releases import Target, classic_releases, intersection, onnxruntime, releases, rtx
from onnxfit.targets.tables import parse_version

_VERSIONED = re.compile(r"(trt|tensorrt|jetpack|jp|l4t)-?[vr]?(\d+(?:\.\d+)*)")


class Resolved(NamedTuple):
    target: Target
    note: str | None  # How the name led to the release, where that is not plain.


def target_names() -> list[str]:
    return [*releases(), "onnxruntime", *(f"jetpack-{version}" for version in jetpacks()), *boards()]


@cache
def resolve_target(given: str) -> Resolved:
    name = re.sub(r"[\s_]+", "-", given.strip().lower())
    if name in ("onnxruntime", "onnx-runtime", "ort"):
        return Resolved(onnxruntime(), None)
    if re.fullmatch(r"(trt-?|tensorrt-?)?rtx(-?[\d.]+)?", name):
        return Resolved(rtx(), None)
    if board := boards().get(name) or boards().get(f"jetson-{name}"):
        jetpack = board.last_jetpack
        target = _of_jetpack(jetpack, board)
        return Resolved(target, f"{board.name} means its last JetPack, {jetpack.version}, which has {target.title}")
    if (match := _VERSIONED.fullmatch(name)) and (resolved := _SERIES[match[1]](match[2])):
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


def _by_tensorrt(version: str) -> Resolved | None:
    known = _at_or_below(version, classic_releases())
    if known is None:
        return None
    release = classic_releases()[known]
    if known == version:
        return Resolved(release, None)
    named = ".".join(str(int(part)) for part in version.split(".")[:2])
    note = f"TensorRT {version} is treated as {known}, the nearest known release at or below it"
    return Resolved(replace(release, parts=(release,), tensorrt=named), note)


def _by_jetpack(version: str) -> Resolved | None:
    known = _at_or_below(version, jetpacks())
    if known is None:
        return None
    target = _of_jetpack(jetpacks()[known])
    mapped = "" if known == version else f"{version} is treated as {known}, the nearest known at or below it; "
    return Resolved(target, f"JetPack {mapped}{known} has {target.title}")


def _by_l4t(version: str) -> Resolved | None:
    series = {j.l4t: j for j in jetpacks().values() if parse_version(j.l4t)[0] == parse_version(version)[0]}
    known = _at_or_below(version, series)
    if known is None:
        return None
    target = _of_jetpack(series[known])
    return Resolved(target, f"L4T {version} is JetPack {series[known].version}, which has {target.title}")


_SERIES = {"trt": _by_tensorrt, "tensorrt": _by_tensorrt, "jetpack": _by_jetpack, "jp": _by_jetpack, "l4t": _by_l4t}


def _of_jetpack(jetpack: JetPack, board: Board | None = None) -> Target:
    release = classic_releases()[jetpack.tensorrt]
    return replace(release, parts=(release,), jetpack=jetpack, board=board)


def _at_or_below(version: str, known: Collection[str]) -> str | None:
    """None also for a major version beyond all that are known."""
    asked = parse_version(version)
    if all(parse_version(entry)[0] < asked[0] for entry in known):
        return None
    return max((entry for entry in known if parse_version(entry) <= asked), key=parse_version, default=None)
