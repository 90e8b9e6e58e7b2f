"""Output to a person or to a program."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from onnxfit.progress import Step

if TYPE_CHECKING:
    from onnxfit.api.results import Binding

_JSON_SCHEMA_VERSION = 1


def printable(text: str) -> str:
    """Names come from the model, and must not be able to steer the terminal."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def say(text: str = "", *, lead: str = "", colour: str | None = None, dim: bool = False) -> None:
    """One line. Click drops the colour when the output is not a terminal."""
    start = click.style(printable(lead), fg=colour, bold=True) if lead else ""
    click.echo(start + click.style(printable(text), dim=dim or None))


def show_notes(notes: list[str]) -> None:
    for note in notes:
        say(note, lead=f"{'note':<8}", colour="blue")


def print_json(document: dict[str, Any]) -> None:
    click.echo(json.dumps(document, indent=2))


def report_error(message: str, as_json: bool) -> None:
    if as_json:
        print_json({"schema_version": _JSON_SCHEMA_VERSION, "ok": False, "error": message})
    click.echo(click.style("error: ", fg="red", bold=True) + printable(message), err=True)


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


def size_text(count: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if unit == "bytes" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.2f} GB"


def number_text(number: float | None, digits: int = 4) -> str:
    return "-" if number is None else f"{number:.{digits}g}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def table(rows: list[list[str]], indent: str = "  ") -> None:
    widths = [max(len(printable(cell)) for cell in column) for column in zip(*rows)]
    for row in rows:
        say(indent + "  ".join(printable(cell).ljust(width) for cell, width in zip(row, widths)).rstrip())


def show_bindings(inputs: "list[Binding]", outputs: "list[Binding]") -> None:
    for heading, bindings in (("Inputs", inputs), ("Outputs", outputs)):
        say(lead=heading)
        shapes = ["unknown rank" if b.shape is None else f"[{', '.join(map(str, b.shape))}]" for b in bindings]
        table([[binding.name, binding.type, shape] for binding, shape in zip(bindings, shapes)])
