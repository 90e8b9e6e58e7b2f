"""Local functions and sparse weights: two things that the other rules should not have to know about."""

from collections.abc import Iterator
from functools import partial

from onnx import ModelProto, inliner

from onnxfit.errors import ModelFileError
from onnxfit.files.decode import decode_model
from onnxfit.files.encode import encode_model
from onnxfit.graph import edit
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Value
from onnxfit.ops.generate import dense
from onnxfit.rewrite.builder import MOST_NEW_ELEMENTS
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import ModelFinding, Severity, Stage, model_rule


@model_rule("local-functions", Stage.STRUCTURE, rank=-10)
def local_functions(context: Context) -> Iterator[ModelFinding]:
    """TensorRT imports local functions only from 10 on. They are always inlined, unless `--plugin` names them."""
    model = context.model
    names = [(f.domain, f.name) for f in model.shell.functions if f.name not in context.plugins]

    def repair() -> None:
        proto = encode_model(model)
        _import_the_functions_domains(proto)
        try:
            inlined = decode_model(inliner.inline_selected_functions(proto, names), model.store)
        except Exception as error:  # The inliner's C++ exceptions arrive as several Python types.
            raise ModelFileError(f"the model's local functions cannot be inlined: {error}") from error
        model.graph, model.shell = inlined.graph, inlined.shell

    if names:
        limit = context.limit("local-function")
        message = f"the model defines {len(names)} local functions"
        yield ModelFinding(message, repair, limit=limit, severity=Severity.ERROR if limit else Severity.NOTE)


def _import_the_functions_domains(proto: ModelProto) -> None:
    imported = {entry.domain for entry in proto.opset_import}
    for function in proto.functions:
        for entry in function.opset_import:
            if entry.domain not in imported:
                imported.add(entry.domain)
                proto.opset_import.append(entry)


@model_rule("sparse-weights", Stage.STRUCTURE, rank=-4)
def sparse_weights(context: Context) -> Iterator[ModelFinding]:
    """TensorRT reads no sparse initializers, and ONNX's checker takes none as an operand. They are stored dense."""
    for graph in context.model.graph.graphs():
        if not graph.shell.sparse_initializer:
            continue
        values = {
            value.name: value
            for node in (*graph.nodes, graph.sink)
            for inner in node.nested()
            for value in inner.inputs
            if value.is_static and not (value.producer or value.tensor)
        }
        used = [values[s.values.name] for s in graph.shell.sparse_initializer if s.values.name in values]
        affordable = all(value.count <= MOST_NEW_ELEMENTS * 8 for value in used)
        limit = context.limit("sparse")
        yield ModelFinding(
            f"{len(graph.shell.sparse_initializer)} initializers are sparse",
            partial(_densify, graph, values, context) if affordable else None,
            limit=limit,
            severity=Severity.ERROR if limit else Severity.NOTE,
        )


def _densify(graph: Graph, values: dict[str, Value], context: Context) -> None:
    for sparse in graph.shell.sparse_initializer:
        if value := values.get(sparse.values.name):
            edit.redirect(value, context.constant(dense(sparse), value.name))
            graph.inputs = [other for other in graph.inputs if other is not value]
    del graph.shell.sparse_initializer[:]
