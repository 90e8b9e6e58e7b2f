import sys
import textwrap

import click

import onnxfit
from onnxfit.cli.options import output_options
from onnxfit.cli.terminal import print_json, say


@click.command()
@click.argument("topic", nargs=-1)
@output_options
def explain(topic: tuple[str, ...], as_json: bool) -> int:
    """Explain a rule, a target or an error log in plain words. `rules` and `targets` list them.

    Example: trtexec --onnx=model.onnx 2>&1 | onnxfit explain
    """
    if topic in ((), ("-",)):
        if not topic and sys.stdin.isatty():
            raise click.UsageError("name a rule or a target, or pipe an error log in")
        data = sys.stdin.buffer.read()
        # PowerShell redirects output as UTF-16.
        result = onnxfit.explain(
            log=data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8", "replace")
        )
    else:
        result = onnxfit.explain(" ".join(topic))
    if as_json:
        print_json(result.to_dict())
        return int(not result.ok)
    for entry in result.entries:
        say(lead=entry.title) if result.kind != "list" else say(f"  {entry.text}", lead=f"{entry.title:<26}")
        for paragraph in entry.text.split("\n\n") if result.kind != "list" else ():
            for line in textwrap.wrap(paragraph, 100, initial_indent="  ", subsequent_indent="  "):
                say(line)
        if entry.command:
            say(entry.command, lead="  Run: ", colour="green")
    if not result.ok:
        say("No known error text is in this log. `onnxfit check MODEL --target T` looks at the model itself.")
    return int(not result.ok)
