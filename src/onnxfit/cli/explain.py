import os
import sys
from pathlib import Path

import click

import onnxfit
from onnxfit.cli.options import output_options
from onnxfit.cli.output import finish
from onnxfit.files.text_files import decode_text
from onnxfit.report.terminal.explain import show_explain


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
    return finish(result, as_json, show_explain)
