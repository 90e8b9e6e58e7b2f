"""Output to a person or to a program."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

_JSON_SCHEMA_VERSION = 1


def printable(text: str) -> str:
    """Names come from the model, and must not be able to steer the terminal."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def say(text: str = "", *, lead: str = "", colour: str | None = None, dim: bool = False) -> None:
    """One line. Click drops the colour when the output is not a terminal."""
    start = click.style(lead, fg=colour, bold=True) if lead else ""
    click.echo(start + click.style(printable(text), dim=dim or None))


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
    from rich.text import Text

    with Console(stderr=True).status("") as status:
        yield lambda step: status.update(Text(printable(step)))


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
