"""Casts that change nothing."""

from onnxfit.analysis.ranges import is_whole, is_within
from onnxfit.graph import dtypes
from onnxfit.graph.node import Node
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Results, simplification


@simplification("idle-cast", "Cast CastLike", rank=-7)
def idle_cast(node: Node, op: Builder) -> Results | None:
    """A Cast to the type that the tensor has is removed, and a CastLike to a known type becomes a Cast."""
    x, dtype = node.inputs[0], node.output.dtype
    if dtype and x.dtype == dtype:
        return x
    return op.Cast(x, to=dtype, **node.attrs) if dtype and node.op == "CastLike" else None


@simplification("cast-chain", "Cast")
def cast_chain(node: Node, op: Builder) -> Results | None:
    """Of two Casts in a row, the first goes if it loses nothing. A round trip through FLOAT16 stays."""
    inner = node.inputs[0].made_by("Cast")
    if inner is None:
        return None
    x, middle, final = inner.inputs[0], inner.output.dtype, node.output.dtype
    if not {x.dtype, middle, final} <= dtypes.NATIVE:
        return None
    through_float = middle in dtypes.FLOATS and {x.dtype, final} <= dtypes.INTEGERS
    if through_float and not is_within(x, *dtypes.integer_range(final)):
        return None  # Out of range, a float saturates where an integer wraps.
    if dtypes.holds_all_of(middle, x.dtype) or (is_whole(x) and is_within(x, *dtypes.integer_range(middle))):
        return op.cast(x, final)
    return None
