"""`explain`: a rule, a target or an error log in plain words."""

import re
import shlex
import tomllib
from dataclasses import dataclass
from typing import Any

import onnxfit.rules  # noqa: F401
from onnxfit.deploy import board
from onnxfit.documents import Document, document_in
from onnxfit.errors import UsageError
from onnxfit.rewrite.rule import RULES, Effect, Rule
from onnxfit.targets.limits import EVERY_OPERATOR, Limit, limits, limits_of, missing_operator
from onnxfit.targets.names import resolve_target, target_names
from onnxfit.targets.releases import DATA, Target, describe_releases, releases, table
from onnxfit.text import nearest_names

_FIX = "onnxfit fix {model} --target {target} -o fitted.onnx"
_EFFECTS = {
    Effect.EXACT: "The result is exactly the same.",
    Effect.ROUNDING: "The result is the same up to rounding.",
    Effect.GUESS: "It changes what the model computes, so it is applied only with --apply.",
}


@dataclass(frozen=True)
class Entry:
    title: str
    text: str
    command: str = ""


@dataclass(frozen=True)
class Explanation(Document):
    """`kind` is rule, target, list or log. `ok` is false for a log in which nothing was recognised."""

    ok: bool
    kind: str
    entries: list[Entry]


def explain(topic: str | None = None, *, log: str | None = None) -> Explanation:
    """Explain a rule or a target by name, list the `rules` or `targets`, or find the causes in an error log.

    `log` may also be the text of the report that a bundle wrote on a board.
    """
    if topic is None:
        report = document_in(log or "", board.REPORT_FORMAT, board.VERSION, "the report")
        entries = _board_causes(report) if report else causes(log or "")
        return Explanation(bool(entries), "log", entries)
    if topic == "rules":
        return Explanation(True, "list", [Entry(name, RULES[name].doc.split("\n")[0]) for name in sorted(RULES)])
    if topic == "targets":
        return Explanation(True, "list", [Entry(name, resolve_target(name).target.title) for name in target_names()])
    if topic in RULES:
        return Explanation(True, "rule", [_rule(RULES[topic])])
    try:
        target, note = resolve_target(topic)
    except UsageError:
        if entries := causes(topic):
            return Explanation(True, "log", entries)
        nearest = nearest_names(topic, [*sorted(RULES), *target_names()])
        raise UsageError(f"'{topic}' is not a rule, a target or a known error; the nearest are {nearest}") from None
    return Explanation(True, "target", [_target(target, note)])


def _rule(rule: Rule) -> Entry:
    return Entry(rule.name, f"{rule.doc}\n\n{_EFFECTS[rule.effect]}")


def _target(target: Target, note: str | None) -> Entry:
    paragraphs = [f"{note}."] if note else []
    paragraphs.append(
        f"Results have opset {target.opset} at most. Operators: from {target.read_from} (evidence: {target.evidence})."
    )
    paragraphs += target.notes
    if jetpacks := [version for version, (number, _) in table()["jetpack"].items() if f"trt-{number}" == target.name]:
        paragraphs.append(f"It ships in JetPack {', '.join(jetpacks)}.")
    if target.is_tensorrt:
        if absent := sorted(releases()["trt-11.1"].operators - target.operators):
            paragraphs.append(f"Operators that TensorRT 11.1 has and this lacks: {', '.join(absent)}.")
        misread = [
            f"{key} ({limit.summary})" for key, limit in limits_of(target).items() if target.name in limit.silent
        ]
        paragraphs += [f"It loads and computes something else for: {'; '.join(misread)}."] if misread else []
    return Entry(target.title, "\n\n".join(paragraphs), f"onnxfit check MODEL --target {target.name}")


def _board_causes(report: dict[str, Any]) -> list[Entry]:
    if report.get("ok"):
        return [Entry("PASS", "The engine was built on the board, and its outputs were right.")]
    failure, log = str(report.get("failure")), " ".join(map(str, report.get("log") or ()))
    target = _target_in(f"TensorRT {report.get('tensorrt')}") or str(report.get("target") or "TARGET")
    entries = causes(f"FAIL: {failure} {log}", "model.onnx", target)
    return entries or [Entry(failure, log, f"onnxfit check model.onnx --target {shlex.quote(target)}")]


def causes(log: str, model: str | None = None, target: str | None = None) -> list[Entry]:
    text = " ".join(log.split())
    found = re.search(r"""([^\s='"]+\.onnx)\b""", text)
    model, target = model or (found[1] if found else "MODEL"), target or _target_in(text) or "TARGET"
    blanks = {"model": shlex.quote(model), "target": shlex.quote(target)}
    entries = []
    for row in tomllib.loads((DATA / "errors.toml").read_text(encoding="utf-8"))["error"]:
        matches = list(re.finditer(row["pattern"], text, re.IGNORECASE))
        named = {next(filter(None, match.groups()), ""): match[0] for match in reversed(matches)}
        for name, quoted in (
            sorted(named.items()) if len(named) < 2 else sorted(item for item in named.items() if item[0])
        ):
            cause = row["cause"].replace(" {0}", f" {name}" if name else "")
            if "importer" in cause and any(name in release.operators for release in releases().values()):
                lacking = missing_operator(name, releases()["trt-rtx"]).releases
                cause += f" {name} is imported by {describe_releases(set(releases()) - set(lacking))}."
            entries.append(Entry(quoted, cause, row["command"].format(**blanks)))
    hits = [(error, limit) for limit in limits().values() for error in limit.errors if error.lower() in text.lower()]
    # A short text inside a longer one that also matched adds nothing, and neither does another release's limit.
    hits = [hit for hit in hits if not any(hit[0] != other and hit[0].lower() in other.lower() for other, _ in hits)]
    hits = [hit for hit in hits if blanks["target"] in hit[1].releases] or hits
    entries += {
        limit.key: Entry(error, _limit_text(limit), (limit.remedy or _FIX).format(**blanks)) for error, limit in hits
    }.values()
    return entries


def _limit_text(limit: Limit) -> str:
    subject = ", ".join(sorted(limit.ops - {EVERY_OPERATOR})) or limit.key.replace("-", " ").capitalize()
    return f"{subject}: {limit.summary}. This holds for {describe_releases(limit.releases)}."


def _target_in(text: str) -> str | None:
    """trtexec prints `TensorRT v8201` or `v100300`; other programs print `TensorRT version 8.2.1`."""
    if re.search(r"tensorrt[-_ ]rtx", text, re.IGNORECASE):
        return "trt-rtx"
    if packed := re.search(r"TensorRT v(\d)(\d)\d\d\b|TensorRT v(\d\d)(\d\d)\d\d\b", text):
        version = ".".join(str(int(part)) for part in packed.groups() if part)
    elif plain := re.search(r"TensorRT(?: version)?:? v?(\d+\.\d+)", text, re.IGNORECASE):
        version = plain[1]
    else:
        return "onnxruntime" if "ONNXRuntimeError" in text else None
    try:
        return resolve_target(f"trt-{version}").target.name
    except UsageError:
        return None
