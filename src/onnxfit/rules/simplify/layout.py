"""Chains of Reshape and Transpose."""

from onnxfit.graph import dim
from onnxfit.graph.dim import Shape
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.ops.elementwise import UNARY
from onnxfit.ops.layout import RESHAPING, permutation
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Results, simplification
from onnxfit.rules.simplify.shape_operands import constant_target

_UNARY = frozenset(UNARY.split())
_WITH_SCALARS = frozenset({"Add", "Sub", "Mul", "Div", "Pow", "Clip", "Max", "Min", "Equal", "Less", "Greater"})


def _keeps_order(node: Node) -> bool:
    """Whether the elements stay in the same order in memory."""
    if node.op != "Transpose":
        return node.op in RESHAPING
    moved = [axis for axis in permutation(node) if node.inputs[0].dims[axis] != 1]
    return moved == sorted(moved)


def reshaped(op: Builder, x: Value, wanted: Shape) -> Value | None:
    """`x` in another shape, by at most one node with constant operands."""
    if x.shape == wanted:
        return x
    if x.shape is not None:
        longer, shorter = sorted((x.shape, wanted), key=len, reverse=True)
        extra, rest = [], list(shorter)
        for axis, size in enumerate(longer):
            if rest and rest[0] == size:
                rest.pop(0)
            else:
                extra.append(axis)
        if not rest and all(longer[axis] == 1 for axis in extra):
            return op.unsqueeze(x, extra) if longer is wanted else op.squeeze(x, extra)
    target = constant_target(x.shape, wanted)
    return None if target is None else op.Reshape(x, target)


@simplification("reshape-chain", (*RESHAPING, "Transpose"))
def reshape_chain(node: Node, op: Builder) -> Results | None:
    """Reshape, Flatten, Squeeze and Unsqueeze in a row become one, as does a Transpose that moves only axes of 1."""
    inner = node.inputs[0].producer
    if inner is None or not _keeps_order(inner) or not _keeps_order(node):
        return None
    if node.op == "Reshape" and node.since >= 5:
        shape = node.inputs[1]
        if (shape.is_constant and shape.array.all()) or node.attr("allowzero"):  # It does not refer to the input.
            unchanged = node.output.shape is not None and inner.inputs[0].shape == node.output.shape
            return inner.inputs[0] if unchanged else op.like(node, inner.inputs[0])
    return reshaped(op, inner.inputs[0], node.output.dims)


@simplification("transpose-chain", "Transpose")
def transpose_chain(node: Node, op: Builder) -> Results | None:
    """Two Transposes become one or none, also with element-wise functions between them."""
    between, x = _through_elementwise(node.inputs[0])
    first = x.made_by("Transpose")
    if first is None:
        return None
    result = _replay(op, between, first.inputs[0])
    return op.transpose(result, [permutation(first)[axis] for axis in permutation(node)])


@simplification("reshape-around", RESHAPING, rank=1)
def reshape_around(node: Node, op: Builder) -> Results | None:
    """Two reshapes with only element-wise functions between them become one or none."""
    between, x = _through_elementwise(node.inputs[0])
    first = x.made_only_here_by(*RESHAPING)
    if first is None or not between:
        return None
    return reshaped(op, _replay(op, between, first.inputs[0]), node.output.dims)


@simplification("merged-transpose", "Reshape", rank=1)
def merged_transpose(node: Node, op: Builder) -> Results | None:
    """Merging axes, transposing and splitting them again is one Transpose."""
    transpose = node.inputs[0].made_only_here_by("Transpose")
    merge = transpose.inputs[0].made_only_here_by("Reshape", "Flatten") if transpose else None
    if transpose is None or merge is None:
        return None
    x, groups, start = merge.inputs[0], [], 0
    for size in merge.output.dims:
        end = next((end for end in range(start + 1, x.rank + 1) if dim.product(x.dims[start:end]) == size), None)
        if end is None:
            return None
        groups.append(range(start, end))
        start = end
    order = [axis for position in permutation(transpose) for axis in groups[position]]
    return (
        op.transpose(x, order)
        if start == x.rank and tuple(x.dims[axis] for axis in order) == node.output.dims
        else None
    )


def _through_elementwise(value: Value) -> tuple[list[tuple[Node, Value]], Value]:
    """The nodes above a value that treat every element alike, each with its data input, and where they start."""
    chain: list[tuple[Node, Value]] = []
    while len(value.uses) == 1 and (node := value.producer) and (node.op in _UNARY or node.op in _WITH_SCALARS):
        data = [x for x in node.inputs if x and x.shape != ()]
        if len(data) != 1:
            break
        value = data[0]
        chain.insert(0, (node, value))
    return chain, value


def _replay(op: Builder, chain: list[tuple[Node, Value]], x: Value) -> Value:
    for node, data in chain:
        x = op.like(node, *(x if value is data else value for value in node.inputs))[0]
    return x


@simplification("transpose-into-gemm", "Gemm")
def transpose_into_gemm(node: Node, op: Builder) -> Results | None:
    """A Transpose before a Gemm becomes its `transA` or `transB`."""
    for index, flag in enumerate(("transA", "transB")):
        inner = node.inputs[index].made_only_here_by("Transpose")
        if inner and permutation(inner) == [1, 0]:
            return op.like(node, *node.inputs[:index], inner.inputs[0], **{flag: 1 - node.attr(flag)})
    return None
