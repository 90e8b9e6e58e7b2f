import time
from contextlib import suppress

import click

import onnxfit
from onnxfit.cli.options import output_options
from onnxfit.cli.output import print_json
from onnxfit.report.terminal.lines import say


@click.command()
@click.argument("model")
@click.option("--port", default=0, help="[default: a free one]")
@click.option("--browser/--no-browser", "browse", default=True, help="Open a browser.  [default: browser]")
@output_options
def view(model: str, port: int, browse: bool, as_json: bool) -> None:
    """Show a model in Netron, to this machine only.

    Example: onnxfit view model.onnx
    """
    with onnxfit.view(model, port=port, browse=browse) as served, suppress(KeyboardInterrupt):
        if as_json:
            print_json(served.to_dict())
        else:
            say(f"{served.url} until Ctrl-C", lead="Serving at ")
        while True:
            time.sleep(1)
