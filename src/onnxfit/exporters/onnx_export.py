"""PyTorch's two exporters, with their own folding switched off."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path, PureWindowsPath

import torch
from onnx import GraphProto, helper

from onnxfit.backports import ignoring_warnings
from onnxfit.exporters import examples
from onnxfit.exporters.examples import Axes, Tensors
from onnxfit.exporters.signature import Flat
from onnxfit.exporters.subject import TorchSubject, describe
from onnxfit.files.atomic import staging_folder
from onnxfit.files.protos import nodes_in
from onnxfit.files.read import Source, open_model

_OPSET = 18  # Both exporters write it directly. Lowering it is onnxfit's work.
_TRACE = "pkg.torch.onnx.stack_trace"
_FRAME = re.compile(r'File "([^"]+)", line (\d+)|^(\S+\.py)\((\d+)\)', re.MULTILINE)


class ExportFailure(Exception):
    """The exporter's own error, in one line."""


def _dynamo(flat: Flat, example: Tensors, outputs: list[str], axes: Axes, path: Path) -> None:
    if isinstance(flat.model, torch.jit.ScriptModule):
        raise ExportFailure("it does not take TorchScript")
    # It takes a length of 1 for a constant.
    ones = {label: 2 for label, size in examples.sizes_of(example, axes).items() if size == 1}
    tensors = tuple(examples.resized(example, axes, ones).values())
    dynamic = tuple(dict.fromkeys(axes.get(name, {}), torch.export.Dim.DYNAMIC) for name in example)
    torch.onnx.export(
        flat,
        tensors,
        path,
        input_names=list(example),
        output_names=outputs,
        opset_version=_OPSET,
        dynamo=True,
        dynamic_shapes=(dynamic,) if any(dynamic) else None,
        optimize=False,
        verbose=False,
    )


def _torchscript(flat: Flat, example: Tensors, outputs: list[str], axes: Axes, path: Path) -> None:
    tensors = tuple(example.values())
    has_script = any(isinstance(part, torch.jit.ScriptModule) for part in flat.modules())
    torch.onnx.export(
        torch.jit.trace(flat, tensors, check_trace=False) if has_script else flat,
        tensors,
        str(path),
        input_names=list(example),
        output_names=outputs,
        opset_version=_OPSET,
        dynamo=False,
        dynamic_axes=axes,
        do_constant_folding=False,
    )


EXPORTERS: dict[str, Callable[[Flat, Tensors, list[str], Axes, Path], None]] = {
    "dynamo": _dynamo,
    "torchscript": _torchscript,
}


def export(exporter: str, subject: TorchSubject, axes: Axes, metadata: Mapping[str, str]) -> Source:
    padded = examples.padded(subject.example)
    example = {name: x.clone() for name, x in (padded if subject.accepts(padded) else subject.example).items()}
    flat = subject.fresh()
    with staging_folder(None) as folder:
        try:
            with _silence():
                with torch.no_grad():
                    flat(*(tensor.clone() for tensor in example.values()))  # Some modules build tables on first use.
                EXPORTERS[exporter](flat, example, subject.outputs, axes, folder / "model.onnx")
        except ExportFailure:
            raise
        except Exception as error:
            raise ExportFailure(describe(error)) from error
        source = open_model(folder / "model.onnx").detached()
    graph = source.skeleton.graph
    inputs, outputs = ([entry.name for entry in side] for side in (graph.input, graph.output))
    if not set(inputs) <= set(example) or outputs != subject.outputs:
        raise ExportFailure(f"it gave the model other inputs or outputs than the module has: {inputs} and {outputs}")
    _forget_the_trace(graph, subject.ranks)
    helper.set_model_props(source.skeleton, dict(metadata))
    return source


@contextmanager
def _silence() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with ignoring_warnings(), redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(before)


def _forget_the_trace(graph: GraphProto, ranks: list[int]) -> None:
    """Drops the example's sizes, which are inferred anew, and this machine's paths. Each node keeps its line."""
    del graph.value_info[:], graph.metadata_props[:]
    for entry in (*graph.input, *graph.output, *graph.initializer):
        del entry.metadata_props[:]
    for declared, rank in zip(graph.output, ranks):
        shape = declared.type.tensor_type.shape
        shape.Clear()
        shape.SetInParent()
        for axis in range(rank):
            shape.dim.add(dim_param=f"{declared.name}_{axis}")
    for node in nodes_in(graph):
        trace = next((entry.value for entry in node.metadata_props if entry.key == _TRACE), "")
        frames = [(a or c, b or d) for a, b, c, d in _FRAME.findall(trace)[::-1] or _FRAME.findall(node.doc_string)]
        own = [(PureWindowsPath(file), line) for file, line in frames]
        own = [
            (file, line)
            for file, line in own
            if "torch" not in file.parts and file.parts[-3:-1] != ("onnxfit", "exporters")
        ]
        del node.metadata_props[:]
        node.ClearField("doc_string")
        if own:
            node.metadata_props.add(key=_TRACE, value=f'File "{own[0][0].name}", line {own[0][1]}')
