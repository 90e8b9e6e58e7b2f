"""The two steps of `edit`: the cut, and then all that changes how the model looks from outside."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from onnxfit.arguments import ShapeLike, parse_shape
from onnxfit.errors import UsageError
from onnxfit.files.read import Source
from onnxfit.passes import cuts, pins
from onnxfit.passes.cuts import Point
from onnxfit.passes.job import Job
from onnxfit.passes.repair import repair
from onnxfit.rewrite.editor import Editor
from onnxfit.rewrite.rule import Stage
from onnxfit.surgery import batch, bindings
from onnxfit.surgery.bindings import Feeding
from onnxfit.surgery.checks import Changes
from onnxfit.surgery.images import described, image_input
from onnxfit.targets.releases import releases


@dataclass(frozen=True, kw_only=True)
class Cut:
    set_inputs: Mapping[str, Any] = field(default_factory=dict)
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    add_inputs: Sequence[str] = ()
    add_outputs: Sequence[str] = ()
    drop_inputs: Sequence[str] = ()
    drop_outputs: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Interface:
    shapes: Mapping[str, ShapeLike] = field(default_factory=dict)
    dynamic_batch: bool = False
    input_types: Mapping[str, str] = field(default_factory=dict)
    output_types: Mapping[str, str] = field(default_factory=dict)
    image: Feeding | None = None  # Its type is UNDEFINED where that stays.
    names: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Edits:
    cut: Cut
    interface: Interface
    metadata: Mapping[str, str] = field(default_factory=dict)
    drop_metadata: Sequence[str] = ()
    strip_metadata: bool = False
    external_data: bool | None = None  # None leaves the weights as they are stored.

    def __post_init__(self) -> None:
        changes_metadata = self.metadata or self.drop_metadata or self.strip_metadata
        if not (self.cuts or self.changes_interface or changes_metadata or self.external_data is not None):
            raise UsageError("no edit was asked for; `onnxfit edit --help` lists them")

    @property
    def cuts(self) -> bool:
        return any(vars(self.cut).values())

    @property
    def changes_interface(self) -> bool:
        return any(vars(self.interface).values())


@dataclass
class EditLog:
    remarks: list[str] = field(default_factory=list)
    changes: Changes = field(default_factory=Changes)
    pinned: dict[str, Any] = field(default_factory=dict)


def _point(text: str, editor: Editor) -> Point:
    """Polygraphy's NAME:SHAPE:TYPE, where `auto` is the default and the name may hold colons itself."""
    name, shape, dtype = text, None, None
    while True:
        try:
            cuts.tensor_named(editor.graph, name)
            return Point(name, shape, dtype)
        except UsageError as error:
            name, colon, last = name.rpartition(":")
            if colon and bindings.type_named(last) and dtype is None:
                dtype = bindings.type_named(last)
            elif colon and shape is None and (last.startswith("[") or "x" in last or "," in last):
                shape = parse_shape(last)
            elif not colon or last != "auto":
                raise error from None


def apply_cut(whole: Source, cut: Cut, log: EditLog) -> Source:
    editor = Editor(whole)
    used = {value for value in editor.graph.inputs if value.uses}
    only, fed, ends, more = (
        [_point(text, editor) for text in texts] for texts in (cut.inputs, cut.add_inputs, cut.outputs, cut.add_outputs)
    )
    cuts.choose_outputs(editor.graph, ends, more, cut.drop_outputs)
    own = {value.name for value in editor.graph.inputs}
    pins.pin_shapes(editor.graph, {point.name: point.shape for point in only if point.shape and point.name in own})
    cuts.add_inputs(editor.graph, only + fed)
    log.pinned = pins.pin_values(editor.context, cut.set_inputs)
    log.remarks += [f"input '{name}' is now a constant" for name in log.pinned]
    log.remarks += cuts.settle_inputs(editor.graph, used, only + fed, cut.drop_inputs, bool(only))
    if any(point.shape for point in only + fed):
        editor.infer()
        pins.restate_outputs(editor.graph, only_proved=True)
    return editor.snapshot()


def apply_interface(piece: Source, interface: Interface, log: EditLog) -> Source:
    editor, changes = Editor(piece), log.changes
    shapes = {pins.input_named(editor.graph, name): parse_shape(shape) for name, shape in interface.shapes.items()}
    rebatched = [x for x, dims in shapes.items() if dims and len(x.shape or ()) > 1 and x.dims[0] != dims[0]]
    if interface.dynamic_batch and not batch.frozen_inputs(editor):
        log.remarks.append("no input has a fixed first axis, so the batch is left as it is")
    elif interface.dynamic_batch or any(isinstance(x.dims[0], int) for x in rebatched):
        editor = Editor(_without_assignments(piece, log))
        thaw = batch.Thaw(editor)
        changes.batched = dict.fromkeys((value.name for value in thaw.inputs), thaw.length)
        thaw.run()
    pins.pin_shapes(editor.graph, interface.shapes)
    if changes.batched or shapes:
        editor.infer()
        pins.restate_outputs(editor.graph, only_proved=True)
    types = {pins.input_named(editor.graph, name): _type(text) for name, text in interface.input_types.items()}
    feedings = {value: Feeding(dtype) for value, dtype in types.items()}
    if interface.image:
        image = image_input(editor, interface.image)
        feedings[image] = replace(interface.image, dtype=interface.image.dtype or types.get(image, image.dtype))
        log.remarks.append(described(image, feedings[image]))
    for value, feeding in feedings.items():
        bindings.feed(editor, value, feeding)
        changes.feedings[value.name] = feeding
    for name, text in interface.output_types.items():
        index = cuts.output_index(editor.graph, name)
        changes.output_types[editor.graph.declared_outputs[index].name] = _type(text)
        bindings.retype_output(editor, index, _type(text))
    bindings.rename(editor, interface.names)
    changes.names = dict(interface.names)
    return editor.snapshot()


def _without_assignments(source: Source, log: EditLog) -> Source:
    """A traced `x[..., :2] = y` holds the index of every row. As slices and a Concat it holds none."""
    if not any(node.op_type == "ScatterND" for node in source.skeleton.graph.node):
        return source
    *_, without_scatter = (release for release in releases().values() if "ScatterND" not in release.operators)
    job = Job(source, without_scatter)
    repair(job)
    job.driver.run(Stage.LOWER, only=lambda node: node.op == "ScatterND")
    job.driver.run(Stage.SIMPLIFY)
    log.remarks.append("the graph is simplified, because the indices of its slice assignments held the batch")
    return job.snapshot()


def _type(text: str) -> int:
    dtype = bindings.type_named(text)
    if dtype is None:
        raise UsageError(f"'{text}' is not a type; write it like float32, float16, int32, uint8 or bool")
    return dtype
