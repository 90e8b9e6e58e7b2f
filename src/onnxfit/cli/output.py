"""What every command prints beside its result: JSON, errors and progress."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

import click

from onnxfit.progress import Step
from onnxfit.text import printable
from onnxfit.version import SCHEMA_VERSION


class _Result(Protocol):
    @property
    def ok(self) -> bool: ...

    def to_dict(self) -> dict[str, Any]: ...


Result = TypeVar("Result", bound=_Result)


def finish(result: Result, as_json: bool, show: Callable[[Result], None]) -> int:
    """Print a result, and return the exit status."""
    if as_json:
        print_json(result.to_dict())
    else:
        show(result)
    return 0 if result.ok else 1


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
