"""Lines, notes and tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from onnxfit.text import printable
from onnxfit.verdicts import Status

if TYPE_CHECKING:
    from onnxfit.files.facts import Binding


def say(text: str = "", *, lead: str = "", colour: str | None = None, dim: bool = False) -> None:
    """One line. Click drops the colour when the output is not a terminal."""
    start = click.style(printable(lead), fg=colour, bold=True) if lead else ""
    click.echo(start + click.style(printable(text), dim=dim or None))


def show_notes(notes: list[str]) -> None:
    for note in notes:
        say(note, lead=f"{'note':<8}", colour="blue")


def show_report(path: str | None) -> None:
    if path:
        say(path, lead="Report ")


def table(rows: list[list[str]], indent: str = "  ") -> None:
    widths = [max(len(printable(cell)) for cell in column) for column in zip(*rows)]
    for row in rows:
        say(indent + "  ".join(printable(cell).ljust(width) for cell, width in zip(row, widths)).rstrip())


def show_bindings(inputs: list[Binding], outputs: list[Binding]) -> None:
    for heading, bindings in (("Inputs", inputs), ("Outputs", outputs)):
        say(lead=heading)
        table([[binding.name, binding.type, binding.shape_text] for binding in bindings])


def colour_of(status: Status) -> str:
    return {Status.VERIFIED: "green", Status.MISMATCH: "red"}.get(status, "yellow")
