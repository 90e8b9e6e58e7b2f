"""Reports on a lower precision, and on the FP16 switch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnxfit.report.quantisation import measured, precision_title
from onnxfit.report.terminal.lines import colour_of, say
from onnxfit.verdicts import Status

if TYPE_CHECKING:
    from onnxfit.precision.axes import JudgedAxis
    from onnxfit.precision.half.builder_switch import SwitchReport
    from onnxfit.precision.plan import KeptNode
    from onnxfit.precision.planner import PrecisionReport

_MOST_LINES = 12
_MOST_NAMES = 4


def _show_nodes(label: str, nodes: list[KeptNode]) -> None:
    groups: dict[str, list[str]] = {}
    for node in nodes:
        groups.setdefault(node.reason, []).append(f"{node.op_type} {node.node or node.tensor}")
    for reason, names in list(groups.items())[:_MOST_LINES]:
        more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
        say(f"{', '.join(names[:_MOST_NAMES])}{more}: {reason}", lead=f"{label:<8}", colour="cyan")
    if len(groups) > _MOST_LINES:
        say(f"{'':<8}{len(nodes)} nodes in all; --json lists each", dim=True)


def _show_lengths(axes: list[JudgedAxis]) -> None:
    longest: dict[str, int] = {}
    for axis in axes:
        label = axis.name or f"axis {axis.axis} of {axis.input}"
        longest[label] = max(longest.get(label, 0), axis.longest)
    if longest:
        listed = ", ".join(f"{label} up to {length:,}" for label, length in longest.items())
        say(f"{'':<8}this holds for {listed}; give longer --inputs to judge more")


def _show_quantisation(report: PrecisionReport) -> None:
    name = precision_title(report.scheme)
    _show_nodes("float", report.kept)
    shares = f"{report.weight_share:.1%} of the layers' weights and {report.arithmetic_share:.1%} of the multiply-adds"
    say(shares, lead=f"In {name}: ")
    if report.ranges:
        say(f"{'':<8}ranges are by {report.ranges}, from {report.samples}", dim=True)
    if report.status is Status.VERIFIED:
        say(f"in simulated {name}: {measured(report)}", lead="Verified ", colour="green")
    else:
        leads = {Status.MISMATCH: f"{name} fails: ", Status.INCONCLUSIVE: f"Inconclusive in {name}: "}
        say(report.reason, lead=leads.get(report.status, f"{name} not verified: "), colour=colour_of(report.status))
    if report.status is Status.INCONCLUSIVE:
        say(f"{'':<8}{measured(report)}")
    if report.status is not Status.MISMATCH:
        _show_lengths(report.lengths)
        say(f"{'':<8}the simulation follows TensorRT's documentation, and was never run on a GPU", dim=True)
    if report.calibration_cache:
        say(f"{report.calibration_cache}: the calibration cache", lead="Wrote ", colour="green")


def show_precision(report: PrecisionReport) -> None:
    if report.ranges is not None:
        return _show_quantisation(report)
    _show_nodes("float32", report.kept)
    say(
        f"{report.weight_share:.1%} of the weights and {report.arithmetic_share:.1%} of the arithmetic",
        lead=f"In {report.scheme}: ",
    )
    say(f"{'':<8}ranges are from {report.samples}", dim=True)
    if report.status is Status.VERIFIED:
        say(
            f"in emulated {report.scheme} precision: error {report.error:.2g}, tolerance {report.tolerance:g}",
            lead="Verified ",
            colour="green",
        )
    else:
        leads = {
            Status.MISMATCH: f"{report.scheme.capitalize()} precision fails: ",
            Status.INCONCLUSIVE: f"Inconclusive in {report.scheme}: ",
        }
        lead = leads.get(report.status, f"{report.scheme.capitalize()} not verified: ")
        say(report.reason, lead=lead, colour=colour_of(report.status))
    if report.status is not Status.MISMATCH:
        _show_lengths(report.lengths)
    return None


def show_switch(report: SwitchReport) -> None:
    _show_nodes("too big", report.overflowing)
    _show_nodes("at risk", report.growing)
    measured = f"with every layer in emulated half the error is {report.error:.2g} (tolerance {report.tolerance:g})"
    if report.survives:
        say(f"{measured}.", lead="It survives the FP16 switch: ", colour="green")
    else:
        say(
            f"{measured}, at {report.where}. `onnxfit fix --fp16` finds what must stay float32.",
            lead="The FP16 switch is not safe: ",
            colour="red",
        )
    say(f"{'':<8}on {report.samples}", dim=True)
    if report.survives:
        _show_lengths(report.lengths)
