"""Translates one operator call between opsets, by way of its newest spelling.

The schemas say which parameters are attributes and which are inputs, and what their defaults are.
Changes of meaning are in `respellings`.
"""

from typing import Any

import numpy as np
from onnx import AttributeProto

from onnxfit.graph.node import Node
from onnxfit.graph.schema import NEWEST_OPSET, Schema, schema_of
from onnxfit.graph.value import ABSENT, Unknown, Value
from onnxfit.rewrite.respellings import TO_NEWEST, TO_OLDER, Call, Unspellable, is_present

_RENAMED = {"Upsample": "Resize", "Scatter": "ScatterElements"}
_ATTRIBUTE_OF_INPUT = {("Pad", "constant_value"): "value", ("TopK", "K"): "k"}
_MEANINGLESS = frozenset({"consumed_inputs", "is_test"})


def newest_call(node: Node) -> Call:
    op_type = _RENAMED.get(node.op_type, node.op_type)
    newest = schema_of(op_type, NEWEST_OPSET)
    if node.schema is None or newest is None:
        raise Unspellable(f"{node.op} is not in the standard")
    changed_defaults = {
        name: default
        for name, default in node.schema.defaults.items()
        if newest.defaults.get(name, default) != default or (name == "axis" and name in newest.inputs)
    }
    call = Call(op_type, list(node.inputs), changed_defaults | node.attrs, len(node.outputs))
    if op_type in TO_NEWEST:
        TO_NEWEST[op_type](call, node)
    move_attributes_to_inputs(call, newest)
    for name in [name for name in call.attrs if name not in newest.attributes]:
        if call.attrs.pop(name) != node.schema.defaults.get(name) and name not in _MEANINGLESS:
            raise Unspellable(f"`{name}` has no counterpart in later opsets")
    return call


def move_attributes_to_inputs(call: Call, schema: Schema) -> None:
    for index, name in enumerate(schema.inputs):
        attribute = name if name in call.attrs else _ATTRIBUTE_OF_INPUT.get((call.op_type, name))
        if attribute in call.attrs and attribute not in schema.attributes:
            value = call.attrs.pop(attribute)
            call.set_input(index, [value] if attribute == "k" else value)


def spell(newest: Call, opset: int) -> Call:
    """The same computation at `opset`. Raises Unspellable where that takes more than one node."""
    call = Call(newest.op_type, list(newest.inputs), dict(newest.attrs), newest.outputs)
    modern = schema_of(call.op_type, NEWEST_OPSET)
    assert modern, call.op_type
    if schema_of(call.op_type, opset) is modern:
        return call
    try:
        if call.op_type in TO_OLDER:
            TO_OLDER[call.op_type](call, opset)
        schema = schema_of(call.op_type, opset)
        if schema is None:
            raise Unspellable(f"{call.op_type} does not exist yet")
        _drop_newer_attributes(call, modern, schema)
        move_inputs_to_attributes(call, modern, schema)
    except Unknown as unknown:
        raise Unspellable(str(unknown)) from unknown
    if call.outputs > schema.source.max_output:
        raise Unspellable("it has fewer outputs there")
    if opset < 11:
        _count_axes_from_the_front(call)
    return call


def move_inputs_to_attributes(call: Call, modern: Schema, schema: Schema) -> None:
    if schema.variadic:
        return
    for name, value in list(zip(modern.inputs, call.inputs))[len(schema.inputs) :]:
        attribute = _ATTRIBUTE_OF_INPUT.get((call.op_type, name), name)
        if not is_present(value):
            continue
        if attribute not in schema.attributes:
            raise Unspellable(f"it has no `{name}` there")
        if (converted := _as_attribute(value, schema.attributes[attribute])) != []:
            call.attrs[attribute] = converted
    del call.inputs[len(schema.inputs) :]


def _as_attribute(value: Any, kind: int) -> Any:
    numbers = np.reshape(value.array if isinstance(value, Value) else value, -1).tolist()
    if kind in (AttributeProto.FLOAT, AttributeProto.FLOATS):
        numbers = [float(number) for number in numbers]
    return numbers[0] if numbers and kind in (AttributeProto.INT, AttributeProto.FLOAT) else numbers


def _drop_newer_attributes(call: Call, modern: Schema, schema: Schema) -> None:
    for name in [name for name in call.attrs if name not in schema.attributes]:
        value = call.attrs.pop(name)
        if value != modern.defaults.get(name) and not (name == "dilations" and set(value) <= {1}):
            raise Unspellable(f"it has no `{name}` there")


def _count_axes_from_the_front(call: Call) -> None:
    x = call.inputs[0] if call.inputs else ABSENT
    if not isinstance(x, Value) or x.shape is None:
        return
    if "axis" in call.attrs and call.op_type != "OneHot":
        call.attrs["axis"] = x.axis(call.attrs["axis"])
    if "axes" in call.attrs:
        rank = x.rank + (len(call.attrs["axes"]) if call.op_type == "Unsqueeze" else 0)
        call.attrs["axes"] = [axis % rank for axis in call.attrs["axes"]]
