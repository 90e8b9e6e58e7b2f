"""Numbers that a release which computes INT64 in 32 bits gets wrong, although the model's constants fit."""

from collections.abc import Iterator

from onnxfit.analysis.magnitudes import WIDE, beyond_32_bits, find_overflows
from onnxfit.analysis.spans import span_of
from onnxfit.graph import dtypes
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import ModelFinding, Severity, Stage, model_rule

_WIDE_ARRAYS = frozenset(map(dtypes.to_numpy, WIDE))


@model_rule("int64-input", Stage.RANGES)
def int64_input(context: Context) -> Iterator[ModelFinding]:
    """Up to 8.6 an INT64, UINT32 or UINT64 input has 32 bits with a sign.

    A number in `--inputs` or `--set-input` that does not fit is refused.
    """
    if (limit := context.limit("int64-input")) is None:
        return
    beyond = {
        name: number
        for feeds in (*context.given, context.pinned)
        for name, array in feeds.items()
        if array.dtype in _WIDE_ARRAYS and (number := beyond_32_bits(span_of(array)))
    }
    for name, number in beyond.items():
        message = f"input '{name}' is given {number:,}, which does not fit in the 32 bits that the engine has for it"
        yield ModelFinding(message, limit=limit, advice=limit.advice)


@model_rule("int64-overflow", Stage.RANGES)
def int64_overflow(context: Context) -> Iterator[ModelFinding]:
    """Up to 8.6 INT64 is computed in 32 bits, which a product, sum, power, shift or cast can overflow.

    The first node to do so gets a warning. It is found from the numbers in `--inputs`, and from ordinary ones:
    integers up to 65,535, floats up to 1,000 and lengths up to 4,096. Sizes and indices are judged on `--inputs` only.
    """
    if (limit := context.limit("int64-arithmetic")) is None:
        return
    for node, overflow in find_overflows(context.model.graph, context.given).items():
        if overflow.is_computed:
            message = f"the given inputs overflow here: the result reaches {overflow.reaches:,}"
        else:
            message = f"it can overflow: the result may reach an estimated {overflow.reaches:.2g}"
        message += f", and {dtypes.name_of(node.output.dtype)} is computed in 32 bits"
        yield ModelFinding(message, node=node, limit=limit, severity=Severity.WARNING, advice=limit.advice)
