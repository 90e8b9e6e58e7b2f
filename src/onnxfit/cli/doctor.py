from functools import partial

import click

import onnxfit
from onnxfit.cli.options import output_options
from onnxfit.cli.output import finish
from onnxfit.report.terminal.doctor import show_doctor


@click.command()
@click.option("--compare", metavar="OTHER.json", help="What `onnxfit doctor --json` printed on another machine.")
@click.option("--python", metavar="PATH", help="The interpreter or the folder of another environment to examine.")
@output_options
def doctor(compare: str | None, python: str | None, as_json: bool) -> int:
    """Show what this machine has, and what to repair.

    Example: onnxfit doctor --json > laptop.json
    """
    result = onnxfit.doctor(compare, python=python)
    return finish(result, as_json, partial(show_doctor, other=compare))
