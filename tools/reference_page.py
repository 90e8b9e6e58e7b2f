"""The reference of every flag and argument, read from the commands and from the functions' signatures."""

import ast
import inspect
import re
from collections import defaultdict

import click

import onnxfit
from onnxfit.cli.main import onnxfit as group

Row = tuple[str, ...]
SHARED_FROM = 4  # A row that this many commands have is listed once.


def flag_row(parameter: click.Parameter, context: click.Context) -> Row | None:
    if isinstance(parameter, click.Argument):
        return f"`{parameter.make_metavar(context)}`", "required" if parameter.required else "none", ""
    record = parameter.get_help_record(context)
    if record is None:
        return None
    spelling, text = record[0], record[1].replace("[required]", "")
    if stated := re.search(r"\[default: (.*?)\]", text):
        return f"`{spelling}`", stated[1], text.replace(stated[0], "")
    default = parameter.to_info_dict()["default"]
    if parameter.required:
        default = "required"
    elif default is False:
        default = "off"
    return f"`{spelling}`", "none" if default in (None, ()) else str(default), text


def argument_rows(name: str) -> list[Row]:
    """Types as the source spells them, which does not depend on Python's version."""
    function = getattr(onnxfit, name)
    arguments = ast.parse(inspect.getsource(function)).body[0].args
    types = {one.arg: ast.unparse(one.annotation) for one in (*arguments.args, *arguments.kwonlyargs)}
    rows = []
    for parameter in inspect.signature(function).parameters.values():
        default = f"`{getattr(parameter.default, '__name__', None) or repr(parameter.default)}`"
        keyword = "=" if parameter.kind is parameter.KEYWORD_ONLY else ""
        is_required = parameter.default is parameter.empty
        rows.append(
            (f"`{parameter.name}{keyword}`", "required" if is_required else default, f"`{types[parameter.name]}`")
        )
    return rows


def table(header: Row, rows: list[Row]) -> list[str]:
    lines = [header, ("---",) * len(header), *rows]
    escaped = [[" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines]
    return ["", *(f"| {' | '.join(line)} |" for line in escaped)]


def section(title: str, header: Row, rows_of: dict[str, list[Row]], heading: str) -> list[str]:
    owners = defaultdict(list)
    for name, rows in rows_of.items():
        for row in rows:
            owners[row].append(name)
    # Whatever goes by position stays with its owner, in its order.
    shared = {
        row: names for row, names in owners.items() if len(names) >= SHARED_FROM and re.match(r"`(-|\w+=)", row[0])
    }
    lines = ["", f"## {title}", "", f"### Shared {title.lower()}"]
    lines += table((*header, "Of"), [(*row, ", ".join(names)) for row, names in shared.items()])
    for name, rows in rows_of.items():
        lines += ["", f"### `{heading.format(name)}`", *table(header, [row for row in rows if row not in shared])]
    return lines


def reference_page() -> list[str]:
    flags = {
        name: list(filter(None, (flag_row(parameter, click.Context(command)) for parameter in command.params)))
        for name, command in sorted(group.commands.items())
    }
    functions = [name for name in onnxfit.__all__ if inspect.isfunction(getattr(onnxfit, name))]
    return [
        "# Reference",
        "",
        "Every flag and argument, with its default. What several commands share is listed once, before the rest.",
        "An argument that ends in `=` goes by keyword. It means what the flag of that name does.",
        *section("Flags", ("Flag", "Default", "Meaning"), flags, "onnxfit {}"),
        *section("Arguments", ("Argument", "Default", "Type"), {f: argument_rows(f) for f in functions}, "onnxfit.{}"),
    ]
