"""Works out a detector's family from its structure, shapes and metadata. When unsure, it asks."""

import json
from collections.abc import Iterator, Mapping

from onnxfit.detectors.layout import FAMILIES, METADATA_KEY, STRIDE_SETS, Layout, Pixels
from onnxfit.errors import UsageError
from onnxfit.graph.node import Graph, Node
from onnxfit.graph.value import Value

_LAYERS = ("Conv", "Gemm", "MatMul")
Outputs = dict[str, Value]
Reading = tuple[tuple[str, ...], int | None, tuple[int, ...]]  # Outputs, classes and strides.


def recognise(graph: Graph, size: tuple[int, int], metadata: Mapping[str, str], family: str | None = None) -> Layout:
    """`graph` is inferred, with its input pinned to `size`."""
    outputs = graph.named_outputs
    shapes = ", ".join(
        f"{name} {list(value.shape) if value.shape is not None else '?'}" for name, value in outputs.items()
    )
    if family is not None and family not in FAMILIES:
        raise UsageError(f"there is no layout '{family}'; the layouts are {', '.join(FAMILIES)}")
    if metadata.get("task", "detect") != "detect":
        raise UsageError(
            f"the model's metadata says that its task is {metadata['task']}, and only detection is handled"
        )
    if family is None and METADATA_KEY in metadata:
        return _as_adapted(outputs, size, metadata[METADATA_KEY])
    readings = {name: found for name in FAMILIES if (found := _read(name, outputs, size, insist=name == family))}
    fitting = (
        [family]
        if family in readings
        else [name for name in readings if not family and _is_shown(name, readings[name], outputs, metadata)]
    )
    if len(fitting) != 1:
        if family:
            raise UsageError(f"the outputs ({shapes}) do not have the layout {family}")
        if not readings:
            raise UsageError(
                f"the outputs ({shapes}) are not those of a detector that onnxfit knows. If it is one of "
                f"{', '.join(FAMILIES)}, say which with --layout"
            )
        hint = f"it could be {' or '.join(fitting or readings)}"
        raise UsageError(f"cannot tell which detector has the outputs {shapes}; {hint}. Say which with --layout")
    name = str(fitting[0])
    used, classes, strides = readings[name]
    return Layout(name, used, classes, size, FAMILIES[name].pixels, FAMILIES[name].iou, strides)


def _as_adapted(outputs: Outputs, size: tuple[int, int], record: str) -> Layout:
    try:
        facts = json.loads(record)
        used, classes, _ = _read(facts["family"], outputs, size, insist=True) or ((), 0, ())
        pixels = Pixels(tuple(facts["mean"]), tuple(facts["std"]), facts["bgr"], facts["fit"])
        if used:
            return Layout(facts["family"], used, classes, size, pixels, facts["iou"])
    except (ValueError, KeyError, TypeError):
        pass
    raise UsageError("this adapted model's outputs cannot be read here; use the model that it was made from")


def _rows(value: Value) -> tuple[int, int] | None:
    """The last two axes of a table with a batch of one, or with no batch."""
    if value.is_static and (value.rank == 2 or (value.rank == 3 and value.dims[0] == 1)):
        return value.size(-2), value.size(-1)
    return None


def _strides_for(rows: int, size: tuple[int, int], per_cell: int) -> tuple[int, ...]:
    counts = {strides: sum(-(-size[0] // s) * -(-size[1] // s) for s in strides) for strides in STRIDE_SETS}
    return next((strides for strides, cells in counts.items() if cells * per_cell == rows), ())


def _read(family: str, outputs: Outputs, size: tuple[int, int], insist: bool) -> Reading | None:
    """How a family would read these outputs, if their shapes allow it. `insist` waives the count of rows."""
    heads = {name: value for name, value in outputs.items() if value.is_static and value.rank == 5}
    tables = {name: table for name, value in outputs.items() if (table := _rows(value))}
    if family == "yolov5-raw":
        ordered = sorted(heads, key=lambda name: -heads[name].size(2))
        widths = {(value.size(1), value.size(4)) for value in heads.values()}
        if len(widths) != 1 or (len(heads) < len(outputs) and not insist):
            return None
        strides = tuple(round(size[0] / heads[name].size(2)) for name in ordered)
        width = heads[ordered[0]].size(4)
        return (tuple(ordered), width - 5, strides) if width > 5 and len(set(strides)) == len(strides) else None
    if family in ("ssd", "detr"):
        if len(tables) != 2 or len({rows for rows, _ in tables.values()}) != 1:
            return None
        scores, boxes = sorted(tables, key=lambda name: (tables[name][1] == 4, "box" in name.lower()))
        is_clear = tables[scores][1] != 4 or "box" in boxes.lower()
        return (
            ((scores, boxes), tables[scores][1] - 1, ())
            if tables[boxes][1] == 4 and tables[scores][1] > 1 and is_clear
            else None
        )
    if (
        family == "end2end"
        and len(outputs) == 1
        and (only := next(iter(outputs.values()))).shape
        and only.dims[-1] == 6
    ):
        return (tuple(outputs), None, ()) if only.rank in (2, 3) else None
    if len(tables) != 1 or family == "end2end" or (len(outputs) > 1 + len(heads) and not insist):
        return None
    ((name, (rows, width)),) = tables.items()
    rows, classes = (width, rows - 4) if family == "yolov8" else (rows, width - 5)
    strides = _strides_for(rows, size, 3 if family == "yolov5" else 1)
    return ((name,), classes, strides) if classes > 0 and (strides or (insist and family != "yolox")) else None


def _head(value: Value) -> Iterator[Node]:
    """The nodes between the last layers and a value."""
    nodes = [value.producer] if value.producer else []
    for node in nodes:
        if node.op not in _LAYERS:
            yield node
            nodes += [x.producer for x in node.inputs if x.producer and x.symbolic is None and x.producer not in nodes]


def _is_shown(family: str, reading: Reading, outputs: Outputs, metadata: Mapping[str, str]) -> bool:
    """Whether the structure bears out what the shapes allow."""
    head = list(_head(outputs[reading[0][0]]))
    ops = {node.op for node in head}
    if family == "end2end":
        return metadata.get("end2end") == "True" or "TopK" in ops
    if family == "ssd":
        return "Softmax" in ops and any(node.op == "Exp" for node in _head(outputs[reading[0][1]]))
    if family == "detr":
        # RT-DETR has these shapes and no background column. It refines boxes through a logarithm.
        boxes = {node.op for node in _head(outputs[reading[0][1]])}
        return not ops & {"Softmax", "Sigmoid"} and "Sigmoid" in boxes and not boxes & {"Log", "TopK"}
    if family.startswith("yolox"):
        has_objectness = any(node.op == "Sigmoid" and node.output.shape and node.output.dims[1] == 1 for node in head)
        return has_objectness and ("Exp" in ops) == (family == "yolox-decoded")
    if family == "yolov5-raw":
        return "Sigmoid" not in ops
    return "Sigmoid" in ops and "TopK" not in ops
