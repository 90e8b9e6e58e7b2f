import os
import sys
from pathlib import Path

import click

import onnxfit
from onnxfit.cli.findings import show_entry
from onnxfit.cli.options import output_options
from onnxfit.cli.terminal import print_json, say
from onnxfit.files.text_files import decode_text


@click.command()
@click.argument("topic", nargs=-1)
@output_options
def explain(topic: tuple[str, ...], as_json: bool) -> int:
    """Explain a rule, a target, an error log or a board's report. `rules` and `targets` list them.

    Example: trtexec --onnx=model.onnx 2>&1 | onnxfit explain
    """
    if topic in ((), ("-",)):
        if not topic and sys.stdin.isatty():
            raise click.UsageError("name a rule or a target, or pipe an error log in")
        result = onnxfit.explain(log=decode_text(sys.stdin.buffer.read(), "replace"))
    elif len(topic) == 1 and "." in topic[0] and os.path.isfile(topic[0]):  # noqa: PTH113 - Path raises on a long text.
        result = onnxfit.explain(log=decode_text(Path(topic[0]).read_bytes(), "replace"))
    else:
        result = onnxfit.explain(" ".join(topic))
    if as_json:
        print_json(result.to_dict())
        return int(not result.ok)
    for entry in result.entries:
        if result.kind == "list":
            say(f"  {entry.text}", lead=f"{entry.title:<26}")
        else:
            show_entry(entry)
    if not result.ok:
        say("No known error text is in this log. `onnxfit check MODEL --target T` looks at the model itself.")
    return int(not result.ok)
