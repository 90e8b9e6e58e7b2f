"""Findings and verdicts, for a person to read."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

from onnxfit.report.terminal.lines import say, show_bindings, show_notes
from onnxfit.report.terminal.placement import show_placement
from onnxfit.report.terminal.precision import show_precision
from onnxfit.text import as_option, counted, size_text
from onnxfit.verdicts import Severity, Status

if TYPE_CHECKING:
    from onnxfit.logs.entry import Entry
    from onnxfit.passes.diagnostics import Diagnostic
    from onnxfit.pipeline.results import Confirmation, FixResult
    from onnxfit.verify.results import Verification

_COLOURS = {"error": "red", "warning": "yellow", "note": "blue", "fixed": "green"}
_MOST_NODES = 8


def show_findings(findings: list[Diagnostic], after_fix: bool) -> None:
    """Nodes with the same finding are listed together."""
    from onnxfit.passes.diagnostics import grouped

    order = ["fixed", "note", "warning", "error"] if after_fix else ["error", "warning", "note"]
    labelled = [("fixed" if after_fix and group[0].fixed else group[0].severity, group) for group in grouped(findings)]
    for label, group in sorted(labelled, key=lambda pair: order.index(pair[0])):
        _show_group(label, group)


def _show_group(label: str, group: list[Diagnostic]) -> None:
    from onnxfit.targets.releases import describe_releases

    first = group[0]
    subject = (
        ""
        if first.node is None
        else f"{first.op_type} {first.node}: "
        if len(group) == 1
        else f"{len(group)} {first.op_type} nodes: "
    )
    say(f"{subject}{first.message} [{first.rule}]", lead=f"{label:<8}", colour=_COLOURS[label])
    if label == "fixed":
        return
    details = []
    if len(group) > 1 and first.node:
        more = f" and {len(group) - _MOST_NODES} more (--json has all)" if len(group) > _MOST_NODES else ""
        details.append(f"nodes: {', '.join(str(finding.node) for finding in group[:_MOST_NODES])}{more}")
    if first.source:
        details.append(f"source: {first.source}")
    if first.affected_releases and first.severity is not Severity.NOTE:
        takers = f"; taken by {describe_releases(first.accepted_by)}" if first.accepted_by else ""
        details.append(f"affects {describe_releases(first.affected_releases)}{takers} (evidence: {first.evidence})")
    if first.advice:
        details.append(f"to do: {first.advice}")
    elif first.fixed and first.severity is not Severity.NOTE:
        details.append("`onnxfit fix` repairs this")
    for detail in details:
        say(f"{'':<8}{detail}", dim=True)


def show_entry(entry: Entry) -> None:
    say(lead=entry.title)
    for paragraph in entry.text.split("\n\n"):
        for line in textwrap.wrap(paragraph, 100, initial_indent="  ", subsequent_indent="  "):
            say(line)
    if entry.command:
        say(entry.command, lead="  Run: ", colour="green")


def show_cut(tensors: list[str]) -> None:
    if tensors:
        say(
            f"to keep what comes before the obstacles, add {as_option('--outputs', tensors)}",
            lead=f"{'cut':<8}",
            colour="cyan",
        )


def show_confirmation(confirmation: Confirmation | None) -> None:
    if confirmation is None:
        return
    from onnxfit.runtimes.tensorrt import title_of

    library = title_of(confirmation.library, confirmation.version)
    caveat = "" if confirmation.is_target else "; it is not the target, so this is only a hint"
    if confirmation.built:
        say(f"{library} parsed and built it{caveat}", lead=f"{'built':<8}", colour="green")
    else:
        say(f"{library} refuses it{caveat}", lead=f"{'refused':<8}", colour="red")
    for error in confirmation.errors[:3]:
        say(f"{'':<8}{error}", dim=True)


def show_fix(result: FixResult, closing: bool = True) -> None:
    if result.note:
        say(result.note, dim=True)
    show_findings(result.findings, after_fix=True)
    show_notes(result.remarks)
    show_cut(result.cut_at)
    obstacles = sum(finding.is_obstacle for finding in result.findings)
    if obstacles:
        goal = f"fit {result.title}" if result.title else "become valid ONNX"
        return say(
            f" The model does not {goal}: {counted(obstacles, 'obstacle')}.", lead="Nothing written.", colour="red"
        )
    _show_padding(result)
    if result.assumptions:
        from onnxfit.report.assumptions import in_one_line

        say(in_one_line(result.assumptions), lead=f"{'assumes':<8}", colour="yellow")
    _show_verification(result.verification)
    if result.half:
        show_precision(result.half)
    if result.dla:
        show_placement(result.dla)
    show_confirmation(result.confirmation)
    before, after = result.before, result.after
    if after is None:
        return say(lead="Nothing written.", colour="red")
    if not closing:
        return None
    opset = f"opset {after.opset}" if before.opset == after.opset else f"opset {before.opset} -> {after.opset}"
    files = " and ".join(str(path) for path in (after.path, *after.side_files))
    sizes = f"{before.nodes:,} -> {after.nodes:,} nodes, {size_text(before.bytes)} -> {size_text(after.bytes)}"
    say(f"{files}: {opset}, {sizes}", lead="Wrote ", colour="green")
    if result.title:
        caveat = "" if result.target == "onnxruntime" else " It was not run on a board."
        say(f"No known obstacle on {result.title}.{caveat}")
    return None


def _show_padding(result: FixResult) -> None:
    for output in result.padded:
        room = " and ".join(
            f"{'a dynamic number of' if capacity is None else format(capacity, ',')} rows on axis {axis}"
            for axis, capacity in zip(output.axes, output.capacities)
        )
        say(
            f"'{output.name}' has {room}; '{output.count}' says how many are true", lead=f"{'padded':<8}", colour="cyan"
        )
    if result.overflow:
        text = (
            f"read '{result.overflow}' after each run: 1 means that a capacity was too small, and the outputs are void"
        )
        say(text, lead=f"{'bound':<8}", colour="cyan")


def _show_verification(verification: Verification) -> None:
    from onnxfit.rewrite.rule import RULES

    if verification.status is Status.VERIFIED:
        references = " and ".join(dict.fromkeys(sample.compared_with for sample in verification.samples))
        error = (
            f"largest error {verification.max_error:.1e} of the output's range"
            if verification.max_error
            else "identical outputs"
        )
        edges = sum(edge.verdict == "equal" for edge in verification.edges)
        also = f"; {counted(edges, 'edge case')} agreed too" if edges else ""
        say(
            f"against {references} on {counted(len(verification.samples), 'input')}: {error}{also}",
            lead="Verified ",
            colour="green",
        )
    elif verification.status is Status.MISMATCH:
        say(verification.reason, lead="Mismatch: ", colour="red")
        if verification.blamed_rules:
            first, *others = verification.blamed_rules
            also = f" (or else {', '.join(others)})" if others else ""
            whose = "That is a bug in onnxfit" if first in RULES else "It is from --rules"
            say(f"The rule to blame is {first}{also}. {whose}; --skip {first} leaves it out.")
    else:
        say(
            verification.reason,
            lead="Inconclusive: " if verification.status is Status.INCONCLUSIVE else "Not verified: ",
            colour="yellow",
        )
    for note in verification.notes:
        say(f"{'':<8}{note}", dim=True)


def show_with_bindings(result: FixResult) -> None:
    show_fix(result)
    if result.after:
        show_bindings(result.after.inputs, result.after.outputs)
