"""Where two runs part, and the smallest piece that shows it."""

from pathlib import Path

from onnxfit.backends.subject import Subject
from onnxfit.data.arrays import write_arrays
from onnxfit.data.samples import Sample
from onnxfit.files.atomic import staging_folder
from onnxfit.files.encode import describe, encode_model
from onnxfit.files.write import publish, write_model
from onnxfit.graph import edit
from onnxfit.graph.model import Model
from onnxfit.graph.value import Value
from onnxfit.rewrite.finalize import finalize
from onnxfit.runtimes.base import Feeds
from onnxfit.verify.error_plot import error_plot
from onnxfit.verify.metrics import Agreement, Tolerance, agreement
from onnxfit.verify.tracing import batches, computed_values


def compare_layers(
    first: Subject, second: Subject, sample: Sample, tolerance: Tolerance, most: int | None = None
) -> list[Agreement]:
    """Every tensor that both have by name, or `most` that are evenly spread, a batch at a time."""
    model, others = first.load(), computed_values(second.load())
    shared, rows = [name for name in computed_values(model) if name in others], []
    for names in batches(model, shared[:: len(shared) // most + 1 if most else 1], sample.feeds):
        right, got = (subject.run(subject.runner(subject.part(names)), sample) for subject in (first, second))
        rows += [agreement(name, sample.label, right[name], got[name], tolerance) for name in names]
    return rows


def plot_of(layers: list[Agreement], first_wrong: int | None, caption: str) -> bytes:
    return error_plot([_plotted_error(row) for row in layers], first_wrong, caption)


def _plotted_error(row: Agreement) -> float:
    if row.error_of_range is not None:
        return row.error_of_range
    return 0.0 if row.matches else float("inf")


def reduce_to_piece(
    first: Subject, second: Subject, sample: Sample, layers: list[Agreement], tolerance: Tolerance, output: Path
) -> list[Path]:
    """The second model from some agreeing tensors to the first wrong one, grown until it fails by itself."""
    wrong = next(index for index, row in enumerate(layers) if not row.matches)
    name, reach = layers[wrong].name, 0
    while True:
        earlier = [row.name for row in layers[: max(wrong - reach, 0)]]
        piece = _piece(second, name, earlier)
        needed = [value.name for value in piece.graph.inputs]
        inner = [tensor for tensor in needed if tensor not in sample.feeds]
        known = sample.feeds | first.run(first.runner(first.part([*inner, name])), sample)
        feeds: Feeds = {tensor: known[tensor] for tensor in needed}
        got = second.run(second.runner(piece), Sample(sample.label, feeds))[name]
        if not earlier or not agreement(name, sample.label, known[name], got, tolerance).matches:
            break
        reach = max(2 * reach, 1)  # The error builds up over several nodes.
    piece = _piece(second, name, earlier)
    for value in piece.graph.inputs:
        value.shape = feeds[value.name].shape
        value.declared = describe(value)
    piece.graph.outputs[0].shape = got.shape
    piece.graph.declared_outputs = [describe(piece.graph.outputs[0], name)]
    finalize(piece, piece.opset)
    beside = arrays_beside(output)
    with staging_folder(output) as folder:
        written = write_model(encode_model(piece), piece.store, folder / output.name)
        write_arrays(beside[0], feeds)
        write_arrays(beside[1], {name: known[name]})
        return [publish(written, output).path, *beside]


def arrays_beside(reduced: Path) -> list[Path]:
    return [reduced.with_suffix(".inputs.npz"), reduced.with_suffix(".expected.npz")]


def _piece(subject: Subject, output: str, inputs: list[str]) -> Model:
    model = subject.part([output])
    graph, values = model.graph, computed_values(model)
    for value in (values[name] for name in inputs if name in values):
        stand_in = Value(value.name)
        stand_in.dtype, stand_in.declared = value.dtype, describe(value)
        stand_in.declared.type.tensor_type.ClearField("shape")
        edit.redirect(value, stand_in)
        graph.inputs.append(stand_in)
    edit.prune(graph)
    graph.inputs = [value for value in graph.inputs if value.uses]
    return model
