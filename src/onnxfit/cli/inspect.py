import textwrap

import click

import onnxfit
from onnxfit.cli.options import output_options
from onnxfit.cli.terminal import print_json, say, size_text, table


@click.command()
@click.argument("model")
@output_options
def inspect(model: str, as_json: bool) -> None:
    """Show a model's inputs, outputs, opset and operators.

    Example: onnxfit inspect model.onnx
    """
    result = onnxfit.inspect(model)
    if as_json:
        return print_json(result.to_dict())
    for heading, bindings in (("Inputs", result.inputs), ("Outputs", result.outputs)):
        say(lead=heading)
        table(
            [
                [b.name, b.type, "unknown rank" if b.shape is None else f"[{', '.join(map(str, b.shape))}]"]
                for b in bindings
            ]
        )
    facts = {
        "detector": result.detector or "",
        "opset": ", ".join(f"{domain} {version}" for domain, version in result.opsets.items()),
        "IR version": str(result.ir_version),
        "producer": result.producer,
        "size": size_text(result.bytes),
        "side files": ", ".join(path.name for path in result.side_files[:4]) + " …" * (len(result.side_files) > 4),
        "parameters": ", ".join(f"{count:,} {name}" for name, count in result.parameters.items()),
        "functions": textwrap.shorten(", ".join(result.functions), 90),
    }
    say(lead="Model")
    table([[name, text] for name, text in facts.items() if text])
    say(f" ({result.nodes:,} nodes)", lead="Operators")
    for line in textwrap.wrap(", ".join(f"{op}\0{count}" for op, count in result.operators.items()), 100):
        say("  " + line.replace("\0", " "))
    if result.metadata:
        say(lead="Metadata")
        table([[key, text if len(text) <= 80 else f"{text[:77]}..."] for key, text in result.metadata.items()])
    return None
