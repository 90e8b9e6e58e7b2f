"""From what people call a target to the releases that it means."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from onnxfit.errors import UsageError
from onnxfit.targets.boards import Board, JetPack, boards, jetpacks, lines_in_use, lines_of
from onnxfit.targets.name_parts import Kind, NameParts, Numbered, plain, split_name
from onnxfit.targets.releases import Target, classic_releases, intersection, nearby_releases, onnxruntime, releases, rtx
from onnxfit.targets.tables import is_in_series, nearest_version, table

_LONGEST_NAME = 300
_TITLES: dict[Kind, str] = {"trt": "TensorRT", "jetpack": "JetPack", "l4t": "L4T"}


class Resolved(NamedTuple):
    target: Target
    note: str | None  # How the name led to the releases, where that is not plain.


def target_names() -> list[str]:
    return [*releases(), "onnxruntime", *(f"jetpack-{version}" for version in jetpacks()), *boards()]


@cache
def resolve_target(given: str) -> Resolved:
    if len(given) <= _LONGEST_NAME:
        text = plain(given)
        if re.fullmatch(r"(onnx ?runtime|ort)( cpu)?", text):
            return Resolved(onnxruntime(), None)
        if re.fullmatch(r"(nvidia )?((trt|tensor ?rt) ?(for )?)?rtx( ?v?\d(\.[\d.]+)?)?", text):
            return Resolved(rtx(), None)
        if (parts := split_name(given)) and (resolved := _resolve(parts)):
            return resolved
    raise UsageError(f"unknown target '{given}'; {_hint(given)} `onnxfit explain targets` lists them all")


def resolve_targets(given: Sequence[str]) -> Resolved:
    """One target that accepts what all of these do. A result's `target`, such as trt-8.2+trt-8.6, names several."""
    if not given:
        raise UsageError("name a target, such as trt-8.2, jetpack-4.6.1 or jetson-nano")
    each = [resolve_target(name) for joined in given for name in re.split(r"\+(?=trt-|onnxruntime)", joined)]
    notes = dict.fromkeys(resolved.note for resolved in each if resolved.note)
    return Resolved(intersection(frozenset(resolved.target for resolved in each)), "; ".join(notes) or None)


def _resolve(parts: NameParts) -> Resolved | None:
    board, versions = parts.board, [numbered._replace(kind=_kind_of(numbered)) for numbered in parts.versions]
    if not versions:
        assert board
        lines = lines_in_use(board.jetpacks)
        advice = f"; to fit one, name it, as in {board.name}:{lines[-1].version}" if len(lines) > 1 else ""
        meaning = "every JetPack line that it is in use on" if len(lines) > 1 else "its last JetPack"
        return Resolved(_of_jetpacks(lines, board, board.name), f"{board.name} means {meaning}: {_list(lines)}{advice}")
    if board is None and len(versions) == 1 and versions[0].kind == "trt":
        return _by_tensorrt(versions[0])
    return _by_jetpack(board, versions)


def _kind_of(numbered: Numbered) -> Kind:
    """Beside a board, a bare number is a JetPack if there is such a series."""
    major = numbered.version.partition(".")[0]
    if numbered.kind or any(is_in_series(version, major) for version in jetpacks()):
        return numbered.kind or "jetpack"
    return "l4t" if any(is_in_series(jetpack.l4t, major) for jetpack in jetpacks().values()) else "trt"


def _by_tensorrt(numbered: Numbered) -> Resolved | None:
    known, version = classic_releases() | nearby_releases(), numbered.version
    nearest = nearest_version(version, known)
    if nearest is None:
        return None
    if version == nearest and version in classic_releases():
        return Resolved(known[version], None)
    named, nearby = ".".join(version.split(".")[:2]), table()["nearby"].get(nearest, {})
    series = [release for number, release in classic_releases().items() if is_in_series(number, named)]
    if "." not in named and len(series) > 1 and not nearby.get("covers_series"):
        target = _of_lines(series, tensorrt=named, called=f"trt-{named}")
        return Resolved(target, f"TensorRT {named} means {target.title}; to fit one, name it, as in {series[-1].name}")
    release = known[nearest]
    how = nearby.get("note", f"{nearest}, the nearest known release of its series")
    patch = int(version.split(".")[2]) if version.count(".") > 1 else None
    target = replace(release, parts=release.members, tensorrt=named, patch=patch, called=f"trt-{named}")
    return Resolved(target, f"TensorRT {version} is treated as {how}")


def _by_jetpack(board: Board | None, versions: list[Numbered]) -> Resolved | None:
    each = [_jetpacks_named(numbered) for numbered in versions]
    if not all(each):
        return None
    said = " with ".join(f"{_TITLES[numbered.kind or 'jetpack']} {numbered.version}" for numbered in versions)
    chosen = [jetpack for jetpack in min(each, key=len) if all(_has_line(named, jetpack) for named in each)]
    if not chosen:
        raise UsageError(f"there is no {said}; name only one of them")
    if board and not (chosen := [jetpack for jetpack in chosen if jetpack in board.jetpacks]):
        usual = _list(lines_in_use(board.jetpacks))
        raise UsageError(f"{board.name} does not run {said}; it is in use on JetPack {usual}")
    is_major = all("." not in numbered.version for numbered in versions)
    lines = (lines_in_use(chosen) if is_major else []) or lines_of(chosen)
    version = lines[0].version if len(lines) == 1 else versions[0].version
    kind = "jetpack" if len(lines) == 1 else versions[0].kind
    called = f"{kind}-{version}" + (".x" if len(lines) > 1 and "." in version else "")
    target = _of_jetpacks(lines, board, f"{board.name}:{called.removeprefix('jetpack-')}" if board else called)
    # JetPack's own TensorRT can be replaced by another of its series.
    tensorrt = next((numbered for numbered in versions if numbered.kind == "trt" and not numbered.is_series), None)
    if tensorrt and (own := _by_tensorrt(tensorrt)) and own.target.tensorrt != target.tensorrt:
        called = f"{target.called}:{own.target.called}"
        return Resolved(replace(own.target, jetpack=target.jetpack, board=board, called=called), own.note)
    if said == f"JetPack {version}" and len(lines) == 1:
        later = [j for j in jetpacks().values() if is_in_series(j.version, version) and not _has_line(lines, j)]
        return Resolved(target, f"{said} has {target.title}" + (f", unlike {_list(later[:1])}" if later else ""))
    return Resolved(target, f"{said} is treated as JetPack {_list(lines)}")


def _jetpacks_named(numbered: Numbered) -> list[JetPack]:
    rows = jetpacks().values()
    versions = {j: {"trt": j.tensorrt, "l4t": j.l4t}.get(numbered.kind or "", j.version) for j in rows}
    if numbered.is_series and (series := [j for j in rows if is_in_series(versions[j], numbered.version)]):
        return series
    nearest = nearest_version(numbered.version, set(versions.values()))
    return [jetpack for jetpack in rows if versions[jetpack] == nearest]


def _has_line(among: list[JetPack], jetpack: JetPack) -> bool:
    return any(other.tensorrt == jetpack.tensorrt for other in among)


def _of_jetpacks(lines: list[JetPack], board: Board | None, called: str) -> Target:
    targets = []
    for jetpack in lines:
        release = classic_releases()[jetpack.tensorrt]
        name = f"{board.name}:{jetpack.version}" if board else f"jetpack-{jetpack.version}"
        targets.append(replace(release, parts=(release,), jetpack=jetpack, board=board, called=name))
    if len(targets) == 1:
        return replace(targets[0], called=called)
    return _of_lines(targets, tensorrt=lines[-1].tensorrt, called=called)


def _of_lines(lines: list[Target], *, tensorrt: str, called: str) -> Target:
    together, newest = intersection(frozenset(lines)), lines[-1]
    return replace(
        together, choices=tuple(lines), tensorrt=tensorrt, jetpack=newest.jetpack, board=newest.board, called=called
    )


def _list(lines: list[JetPack]) -> str:
    return ", ".join(f"{jetpack.version} (TensorRT {jetpack.tensorrt})" for jetpack in lines)


def _hint(given: str) -> str:
    name = plain(given[:_LONGEST_NAME]).replace(" ", "-").replace("tensorrt", "trt")
    if name.startswith("l4t"):
        oldest, *_, newest = jetpacks().values()
        return f"L4T is known from {oldest.l4t} to {newest.l4t}, as in l4t-32.7.1."
    if re.fullmatch(r"v?\d{1,2}(\.\d{1,4}){0,3}", name):
        spelled = (f"{kind}-{name.removeprefix('v')}" for kind in _TITLES)
        nearest = [option for option in spelled if (parts := split_name(option)) and _resolve(parts)]
    else:
        name, words = re.sub(r"^jp-?", "jetpack-", name), set(name.split("-")) - {"jetson", "trt", "jetpack"}
        nearest = [known for known in target_names() if words & set(known.split("-"))]
        nearest = difflib.get_close_matches(name, nearest or target_names(), n=3, cutoff=0 if nearest else 0.5)
    return f"did you mean {' or '.join(nearest)}?" if nearest else "try trt-8.2, jetpack-4.6.1 or jetson-nano."
