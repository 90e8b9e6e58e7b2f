"""Makes a frozen batch dynamic again: the inputs' first axis, and each constant that repeats its length.

The file does not say which 1 in a shape is the batch, so this follows the usual layouts. Verification decides.
"""

import math
from contextlib import suppress

import numpy as np

from onnxfit.files.encode import editable
from onnxfit.graph import dim, edit
from onnxfit.graph.dim import Dim, Shape
from onnxfit.graph.node import Node
from onnxfit.graph.value import Unknown, Value
from onnxfit.ops.elementwise import BROADCASTING
from onnxfit.rewrite.editor import Editor

BATCH = "batch"
_BROADCASTING = frozenset({*BROADCASTING.split(), "Concat", "Expand"})
_STATES = ("initial_h", "initial_c")


def frozen_inputs(editor: Editor) -> list[Value]:
    """The inputs that share the first one's fixed batch."""
    ranked = [value for value in editor.graph.inputs if value.shape]
    batched = [value for value in ranked if value.rank > 1] or ranked
    fixed = [value for value in batched if isinstance(value.dims[0], int)]
    return [value for value in fixed if value.dims[0] == fixed[0].dims[0]]


class Thaw:
    def __init__(self, editor: Editor) -> None:
        self.editor, self.op = editor, editor.op
        self.inputs = frozen_inputs(editor)
        self.length = self.inputs[0].size(0)
        self._before = {value: value.shape for node in editor.graph.nodes for value in (*node.inputs, *node.outputs)}
        self._leading: dict[Dim, int] = {}  # For an axis such as 49 * batch: how much of it varies more slowly.

    def run(self) -> None:
        graph, inference = self.editor.graph, self.editor.context.inference
        for value in self.inputs:
            value.declared = editable(value.declared)
            value.declared.type.tensor_type.shape.dim[0].dim_param = BATCH
        inference.start(graph)
        nodes, graph.nodes = graph.nodes, []
        for node in nodes:
            with suppress(Unknown):
                self._follow(node)
            self.editor.commit(at=len(graph.nodes))
            graph.nodes.append(node)
            inference.node(node)

    def _follow(self, node: Node) -> None:
        if node.op in _BROADCASTING and self.length > 1:
            self._keep_one_row(node)
        if node.op == "Reshape":
            self._reshape(node)
        elif node.op == "Resize" and (sizes := node.operand("sizes")) and not node.attr("axes"):
            if self._axis(node.inputs[0]) == 0 and self._starts_frozen(sizes):
                lengths = [self.op.length(node.inputs[0], 0), self.op.slice(sizes, 0, 1)]
                edit.set_input(node, 3, self.op.vector(lengths))
        elif node.op == "Concat" and (leader := next((x for x in node.inputs if self._axis(x) is not None), None)):
            axis = self._axis(leader)
            for position in (
                range(len(node.inputs)) if axis is not None and axis != leader.axis(node.attr("axis")) else ()
            ):
                self._repeat(node, position, axis or 0, leader, axis or 0)
        elif node.op in ("GRU", "LSTM", "RNN") and node.schema and self._axis(node.inputs[0]) == 1:
            for name in filter(node.operand, _STATES):
                self._repeat(node, node.schema.inputs.index(name), 1, node.inputs[0], 1)

    def _reshape(self, node: Node) -> None:
        x, target = node.inputs
        axis, old_in, old_out = self._axis(x), self._before[x], self._before[node.output]
        if axis is None or not old_in or not old_out or not (target.is_constant or self._starts_frozen(target)):
            return
        if axis == 0 and old_out[0] == old_in[0] and not self._leading.get(x.dims[0]):
            kept = self.op.constant([0, *target.array[1:]]) if target.is_constant else None
            edit.set_input(node, 1, kept or self.op.vector([0, self.op.slice(target, 0, 1)]))
        elif (sizes := _numbers(old_out)) and (before := _numbers(old_in[:axis] or (1,))):
            position, leading = _carrier(sizes, math.prod(before) * self._leading.get(x.dims[axis], 1), self.length)
            edit.set_input(node, 1, self.op.constant([*sizes[:position], -1, *sizes[position + 1 :]]))
            self.editor.context.inference.node(node)
            if leading > 1:
                self._leading[node.output.dims[position]] = leading
        if node.attrs.pop("allowzero", None):
            node.proto = None

    def _keep_one_row(self, node: Node) -> None:
        """A constant that repeats itself for each row would broadcast to any batch if it did not."""
        if node.op == "Expand":
            x, lengths = node.inputs
            axis = self._axis(x)
            position = 0 if axis is None else axis + lengths.count - x.rank
            if lengths.is_constant and position >= 0 and lengths.array[position] == self.length:
                edit.set_input(
                    node, 1, self.op.constant(np.where(np.arange(lengths.count) == position, 1, lengths.array))
                )
            return
        batched = next((x for x in node.inputs if self._axis(x) == 0), None)
        for position, value in enumerate(node.inputs):
            is_tiled = batched and value.is_constant and value.rank == batched.rank and value.dims[0] == self.length
            if is_tiled and (value.array == value.array[:1]).all():
                edit.set_input(node, position, self.op.constant(value.array[:1], value.dtype, value.name))

    def _repeat(self, node: Node, position: int, axis: int, leader: Value, its_axis: int) -> None:
        """A constant of one row, such as a class token, is given to every row."""
        value = node.inputs[position]
        if value.dims[axis] == 1:
            lengths = [self.op.length(leader, its_axis) if index == axis else 1 for index in range(value.rank)]
            edit.set_input(node, position, self.op.Expand(value, self.op.vector(lengths)))

    def _axis(self, value: Value) -> int | None:
        """The axis whose length was a number and now follows the batch."""
        pairs = enumerate(zip(self._before.get(value) or (), value.shape or ()))
        return next((axis for axis, (old, new) in pairs if old != new and self._follows(new)), None)

    def _follows(self, size: Dim) -> bool:
        with suppress(KeyError):
            return dim.evaluate(size, {BATCH: 2}) != dim.evaluate(size, {BATCH: 4})
        return False

    def _starts_frozen(self, lengths: Value) -> bool:
        known = lengths.array if lengths.is_constant else lengths.symbolic
        return known is not None and known.size > 0 and known.reshape(-1)[0] == self.length


def _numbers(shape: Shape) -> list[int]:
    numbers = [size for size in shape if isinstance(size, int)]
    return numbers if len(numbers) == len(shape) else []


def _carrier(sizes: list[int], slower: int, length: int) -> tuple[int, int]:
    """The axis that holds the batch, given how many elements vary more slowly, and its share of those."""
    starts = [axis for axis in range(len(sizes)) if math.prod(sizes[:axis]) == slower]
    exact = [axis for axis in starts if sizes[axis] == length]
    inner = [axis for axis in starts if axis == 0 or axis < len(sizes) - 1]  # The last axis holds features.
    if exact or inner:
        return (exact or inner)[0], 1
    axis = max((axis for axis in range(len(sizes)) if math.prod(sizes[:axis]) < slower), default=0)
    return axis, slower // max(math.prod(sizes[:axis]), 1)
