"""The element types of a node's outputs, read from its schema."""

from onnxfit.graph import dtypes
from onnxfit.graph.node import Node

_TYPED_BY_DTYPE = frozenset({"Bernoulli", "EyeLike", "RandomNormalLike", "RandomUniformLike"})
_FUSED_TYPE_SOURCE = {"SimplifiedLayerNormalization": 1, "com.microsoft.MatMulIntegerToFloat": 2} | {
    f"com.microsoft.{name}": 0
    for name in [
        "Attention",
        "BiasGelu",
        "DynamicQuantizeMatMul",
        "FastGelu",
        "FusedConv",
        "FusedGemm",
        "FusedMatMul",
        "Gelu",
        "MultiHeadAttention",
        "QuickGelu",
        "SkipLayerNormalization",
        "SkipSimplifiedLayerNormalization",
    ]
}


def output_types(node: Node) -> list[int]:
    """UNDEFINED where the schema alone does not settle it."""
    special = _from_attributes(node)
    if special is not None:
        return (special + [dtypes.UNDEFINED] * len(node.outputs))[: len(node.outputs)]
    schema = node.schema
    if schema is None or not schema.homogeneous or not schema.output_params:
        return [dtypes.UNDEFINED] * len(node.outputs)
    bound: dict[str, int] = {}
    for index, value in enumerate(node.inputs if schema.input_params else ()):
        if value.dtype:
            bound.setdefault(schema.input_param(index), value.dtype)
    types = []
    for index in range(len(node.outputs)):
        param = schema.output_param(index)
        choices = schema.allowed[param]
        types.append(bound.get(param) or (next(iter(choices)) if len(choices) == 1 else dtypes.UNDEFINED))
    return types


def operand_groups(node: Node) -> dict[str, list[int]]:
    """The positions of the inputs that have to share a type, by type parameter."""
    groups: dict[str, list[int]] = {}
    if node.schema and node.schema.homogeneous and node.schema.input_params:
        for index, value in enumerate(node.inputs):
            if value.dtype:
                groups.setdefault(node.schema.input_param(index), []).append(index)
    return groups


def _from_attributes(node: Node) -> list[int] | None:
    if node.op == "Cast":
        to = node.attrs.get("to", dtypes.UNDEFINED)
        return [dtypes.BY_NAME.get(to, dtypes.UNDEFINED) if isinstance(to, str) else to]
    if node.op == "ConstantOfShape":
        return [node.attrs["value"].dtype if "value" in node.attrs else dtypes.FLOAT]
    if node.op in _TYPED_BY_DTYPE:
        return [node.attrs.get("dtype") or node.input(0).dtype]
    if node.op in ("If", "Loop", "Scan") and node.subgraphs:
        columns = zip(*(graph.outputs[1 if node.op == "Loop" else 0 :] for graph in node.subgraphs))
        return [max(value.dtype for value in column) for column in columns]
    if node.op == "com.microsoft.EmbedLayerNormalization":
        return [node.input(2).dtype, dtypes.INT32, node.input(2).dtype]
    if node.op in _FUSED_TYPE_SOURCE:
        return [node.input(_FUSED_TYPE_SOURCE[node.op]).dtype]
    return None
