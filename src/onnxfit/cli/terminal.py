"""Output to a person or to a program."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from onnxfit.progress import Step
from onnxfit.text import printable
from onnxfit.version import SCHEMA_VERSION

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


def print_json(document: dict[str, Any]) -> None:
    click.echo(json.dumps(document, indent=2))


def report_error(message: str, as_json: bool) -> None:
    if as_json:
        print_json({"schema_version": SCHEMA_VERSION, "ok": False, "error": message})
    click.echo(click.style("error: ", fg="red", bold=True) + printable(message), err=True)


def warn(message: str) -> None:
    click.echo(click.style("warning: ", fg="yellow", bold=True) + printable(message), err=True)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    if not sys.stderr.isatty():
        yield lambda step: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn("line"), BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task("", total=None)

        def show(step: str) -> None:
            display.tasks[0].total = 1 if isinstance(step, Step) else None  # With no total, the bar pulses.
            display.update(task, description=printable(step), completed=min(getattr(step, "share", 0), 0.99))

        yield show


def table(rows: list[list[str]], indent: str = "  ") -> None:
    widths = [max(len(printable(cell)) for cell in column) for column in zip(*rows)]
    for row in rows:
        say(indent + "  ".join(printable(cell).ljust(width) for cell, width in zip(row, widths)).rstrip())


def show_bindings(inputs: "list[Binding]", outputs: "list[Binding]") -> None:
    for heading, bindings in (("Inputs", inputs), ("Outputs", outputs)):
        say(lead=heading)
        table([[binding.name, binding.type, binding.shape_text] for binding in bindings])
