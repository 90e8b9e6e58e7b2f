"""Restrictions on the operators that a release does import."""

import tomllib
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from onnxfit.graph import dtypes
from onnxfit.targets.releases import DATA, Target, releases


@dataclass(frozen=True, eq=False)
class Limit:
    key: str
    summary: str
    releases: tuple[str, ...]  # Target names.
    evidence: str
    silent: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    remedy: str = ""
    ops: frozenset[str] = frozenset()  # With `types`: these operators do not take these element types.
    types: frozenset[int] = frozenset()
    constants: dict[str, list[str]] = field(default_factory=dict)  # For each operator, inputs that must be constant.

    def evidence_for(self, target: Target) -> str:
        if self.evidence == "inferred" or (target.implicit_batch and self.releases[-1] not in ("trt-5.1", "trt-6.0")):
            return "inferred"
        if target.name == "trt-rtx":
            return "run" if self.evidence == "run" else "inferred"
        if target.is_tensorrt and target.evidence == "docs" and self.key != "operator":
            return "inferred"  # The parser's source was read up to 10.1.
        return "source" if self.evidence == "run" and target.is_tensorrt else self.evidence


@cache
def limits() -> dict[str, Limit]:
    rows = tomllib.loads((DATA / "limits.toml").read_text(encoding="utf-8"))
    return {key: _limit(key, row) for key, row in rows.items()}


@cache
def limits_of(target: Target) -> dict[str, Limit]:
    return (
        {key: limit for key, limit in limits().items() if target.name in limit.releases} if target.is_tensorrt else {}
    )


@cache
def missing_operator(op: str, target: Target) -> Limit:
    if not target.is_tensorrt:
        return Limit("operator", f"ONNX Runtime has no {op}", (target.name,), target.evidence)
    lacking = tuple(name for name, release in releases().items() if op not in release.operators | release.plugins)
    return Limit("operator", f"there is no importer for {op}", lacking, target.evidence)


def _limit(key: str, row: dict[str, Any]) -> Limit:
    return Limit(
        key=key,
        summary=row["summary"],
        releases=_expand(row["releases"]),
        evidence=row["evidence"],
        silent=_expand(row.get("silent", "")),
        errors=tuple(row.get("errors", ())),
        remedy=row.get("remedy", ""),
        ops=frozenset(row.get("ops", "").split()),
        types=frozenset(dtypes.BY_NAME[name] for name in row.get("types", "").split()),
        constants={op: names.split() for op, names in row.get("constants", {}).items()},
    )


def _expand(ranges: str) -> tuple[str, ...]:
    names = list(releases())
    chosen: list[str] = []
    for part in ranges.split():
        first, last = part.split("..") if ".." in part else (part, part)
        chosen += names[names.index(f"trt-{first}") if first else 0 : names.index(f"trt-{last}") + 1 if last else -1]
    return tuple(chosen)
