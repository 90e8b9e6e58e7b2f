"""What the inputs and outputs look like from outside: their names, types, and the form of an image."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from onnx import helper

from onnxfit.errors import UsageError
from onnxfit.files.encode import editable
from onnxfit.graph import dtypes, edit
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.editor import Editor
from onnxfit.text import nearest_names

_TYPE_ALIASES = {"FLOAT32": "FLOAT", "FP32": "FLOAT", "FLOAT64": "DOUBLE", "FP16": "FLOAT16", "HALF": "FLOAT16"}
_TO_CHANNELS_FIRST = [0, 3, 1, 2]


def type_named(name: str) -> int | None:
    dtype = dtypes.BY_NAME.get(_TYPE_ALIASES.get(name.strip().upper(), name.strip().upper()))
    return dtype if dtype in dtypes.NATIVE else None


@dataclass(frozen=True)
class Feeding:
    """How a new input becomes the old one, in the graph and, for the check, in NumPy."""

    dtype: int
    channels_last: bool = False
    swaps_colours: bool = False
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None

    @property
    def normalises(self) -> bool:
        return self.mean is not None or self.std is not None

    def apply(self, array: Array, channels: int) -> Array:
        array = array.transpose(_TO_CHANNELS_FIRST) if self.channels_last else array
        array = np.flip(array, channels) if self.swaps_colours else array
        if self.normalises:
            array = (array.astype(np.float32) - _along(self.mean or (0,), channels)) / _along(
                self.std or (1,), channels
            )
        return np.ascontiguousarray(array) if array.ndim else array


def channel_axis(image: Value) -> int:
    return 3 if image.dims[3] in (1, 3, 4) and image.dims[1] not in (1, 3, 4) else 1


def feed(editor: Editor, old: Value, feeding: Feeding) -> None:
    op, new = editor.op, Value(old.name)
    assert old.declared is not None
    if old.dtype not in dtypes.NATIVE:
        raise UsageError(f"input '{old.name}' is not a plain tensor of numbers, so it cannot be converted")
    new.declared = editable(old.declared, feeding.dtype)
    if feeding.channels_last:
        stated = new.declared.type.tensor_type.shape.dim
        stated.append(stated[1])
        del stated[1]
    editor.graph.inputs[editor.graph.inputs.index(old)] = new
    new.dtype, new.shape = (
        feeding.dtype,
        old.shape and ((old.dims[0], *old.dims[2:], old.dims[1]) if feeding.channels_last else old.shape),
    )
    # The Cast comes first: TensorRT can do nothing else with uint8.
    x = op.cast(new, dtypes.FLOAT if feeding.normalises else old.dtype)
    x = op.transpose(x, _TO_CHANNELS_FIRST) if feeding.channels_last else x
    x = op.Gather(x, [2, 1, 0], axis=channel_axis(old)) if feeding.swaps_colours else x
    x = op.Sub(x, _along(feeding.mean, channel_axis(old))) if feeding.mean and any(feeding.mean) else x
    x = op.Div(x, _along(feeding.std, channel_axis(old))) if feeding.std else x
    edit.redirect(old, op.cast(x, old.dtype))
    editor.commit(at=0)


def retype_output(editor: Editor, index: int, dtype: int) -> None:
    graph = editor.graph
    if graph.outputs[index].container is not None:
        raise UsageError(f"output '{graph.declared_outputs[index].name}' is not a tensor, so it cannot be converted")
    edit.set_input(graph.sink, index, editor.op.cast(graph.outputs[index], dtype))
    graph.declared_outputs[index] = editable(graph.declared_outputs[index], dtype)
    editor.commit(at=len(graph.nodes))


def rename(editor: Editor, names: Mapping[str, str]) -> None:
    """All at once, so that two can swap. An inner tensor that has one of the new names gives way."""
    graph = editor.graph
    old = list(dict.fromkeys([*(value.name for value in graph.inputs), *graph.named_outputs]))
    for name in names:
        if name not in old:
            raise UsageError(f"there is no input or output '{name}'; the model has {nearest_names(name, old)}")
    new = [names.get(name, name) for name in old]
    for name in new:
        if not name or new.count(name) > 1:
            raise UsageError(f"two inputs or outputs would be called '{name}'" if name else "a name cannot be empty")
    for value in graph.inputs:
        value.name = names.get(value.name, value.name)
    for index, declared in enumerate(graph.declared_outputs):
        graph.declared_outputs[index] = helper.make_value_info(
            names.get(declared.name, declared.name), declared.type, declared.doc_string
        )


def _along(numbers: tuple[float, ...], axis: int) -> Array:
    return np.array(numbers, np.float32).reshape([-1 if index == axis else 1 for index in range(4)])
