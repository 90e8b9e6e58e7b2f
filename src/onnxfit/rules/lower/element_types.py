"""Element types that an operator, or a whole release, does not take."""

from onnxfit.analysis.element_types import operand_groups
from onnxfit.analysis.ranges import SELECTING, is_whole, is_within
from onnxfit.graph import dtypes
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.legality.element_types import CONVERTING, usable_types
from onnxfit.legality.mismatch import Aspect
from onnxfit.ops.generate import fill_value
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import ANY, Effect, Refusal, Results, lowering
from onnxfit.rules.carriers import carried, first_carrier, narrowed


def _computes_in_its_operands_type(node: Node, context: Context) -> bool:
    return node.op not in CONVERTING and bool(operand_groups(node))


@lowering("operand-type", ANY, "type kernel", Effect.ROUNDING, rank=6, applies=_computes_in_its_operands_type)
def operand_type(node: Node, op: Builder) -> Results | None:
    """An operator is given a type that the target, the opset or ONNX Runtime's kernel does not take.

    It computes in a wider type and the result is cast back: BOOL and small integers in INT32 or FLOAT, and
    integers in FLOAT, which is exact up to 2**24.
    """
    context, refused = op.context, op.mismatches[0].position
    param, positions = next(group for group in operand_groups(node).items() if refused in group[1])
    types = [node.inputs[position].dtype for position in positions]
    if len(set(types)) > 1:  # Only Pow's exponent, which had to match its base before opset 12.
        return carried(op, node, {param: max(types, key=lambda dtype: (dtype in dtypes.FLOATS, dtype == types[0]))})
    usable = dtypes.NATIVE - {dtypes.DOUBLE} if context.target.is_tensorrt else dtypes.NATIVE
    for position in positions:
        usable &= usable_types(node, position, context.target, context.shape_tensors)
    if node.op in SELECTING and types[0] in (dtypes.UINT8, dtypes.INT8) and dtypes.FLOAT in usable:
        usable = frozenset({dtypes.FLOAT})  # Pixels are on their way there in any case.
    carrier = first_carrier(types[0], usable)
    return None if carrier is None else carried(op, node, {param: carrier})


def _casts_a_constant_or_a_cast(node: Node, context: Context) -> bool:
    return node.inputs[0].is_constant or node.inputs[0].made_by("Cast") is not None


@lowering("narrow-type", "Cast", "inner-type weight-type", Effect.ROUNDING, applies=_casts_a_constant_or_a_cast)
def narrow_type(node: Node, op: Builder) -> Results | None:
    """A tensor between nodes cannot be UINT8, INT16 and the like, nor DOUBLE before 8.0.

    A Cast to such a type and out again is done without it, with the wrap-around spelled out where it can occur.
    """
    x = node.inputs[0]
    if not any(mismatch.aspect is Aspect.TYPE for mismatch in op.mismatches):
        return None
    if x.is_constant:
        return op.constant(x.array, node.output.dtype, x.name)
    assert x.producer
    return op.cast(_as_if_cast(op, x.producer.inputs[0], x.dtype), node.output.dtype)


def _as_if_cast(op: Builder, x: Value, dtype: int) -> Value:
    """The numbers that a Cast to `dtype` gives, in a type that can flow."""
    if dtype == dtypes.DOUBLE:
        op.remark("DOUBLE data is computed in FLOAT")
        return x
    if dtype not in dtypes.INTEGERS:
        raise Refusal(f"rounding to {dtypes.name_of(dtype)} has no equivalent on this target")
    low, high = dtypes.integer_range(dtype)
    if is_whole(x) and is_within(x, low, high):
        return x
    wide = op.cast(x, dtypes.INT64 if high > 1 << 16 or x.dtype == dtypes.INT64 else dtypes.INT32)
    if x.dtype in dtypes.FLOATS:
        return wide  # A float out of range has no defined result.
    if dtype == dtypes.UINT64:
        raise Refusal("a negative number would become a UINT64 that no type of this target holds")
    wrapped = op.Mod(op.Sub(wide, low) if low else wide, high - low + 1)
    return op.Add(wrapped, low) if low else wrapped


@lowering("cast-limits", "Cast", "cast-to-bool cast-from-bool byte-binding", rank=1)
def cast_limits(node: Node, op: Builder) -> Results:
    """Old releases cannot cast a number to BOOL. A UINT8 binding, and BOOL on 8.0, convert only by way of floats."""
    x, to = node.inputs[0], node.output.dtype
    if to == dtypes.BOOL and op.context.limit("cast-to-bool"):
        return op.Not(op.Equal(x, 0))
    return op.Cast(op.cast(x if x.dtype == dtypes.UINT8 else _as_if_cast(op, x, to), dtypes.FLOAT), to=to)


@lowering("made-type", "ConstantOfShape", "result-type", rank=7)
def made_type(node: Node, op: Builder) -> Results:
    """A tensor is filled with a type that the release cannot hold between nodes. It is filled in a wider one."""
    dtype = node.output.dtype
    if (carrier := first_carrier(dtype, {dtypes.INT32, dtypes.INT64, dtypes.FLOAT})) is None:
        raise Refusal(f"no type of this target holds {dtypes.name_of(dtype)}")
    return narrowed(op, op.Expand(op.constant(fill_value(node), carrier), node.inputs[0]), dtype)
