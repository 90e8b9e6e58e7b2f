"""Concat, as TensorRT-RTX's builder needs it. A simplification would take the cure away again."""

from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.legality.predicates.fusions import stacked_products
from onnxfit.legality.predicates.layout import tied_quotient
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Results, spelling
from onnxfit.rules.spell.copies import copied


@spelling("concat-lengths", "Concat", "concat-quotient")
def concat_lengths(node: Node, op: Builder) -> Results | None:
    """Each part is reshaped to the lengths of one of them, so that TensorRT-RTX has nothing to equate."""
    if not op.mismatches:
        return None
    axis, quotient = node.output.axis(node.attr("axis")), tied_quotient(node)
    model = next(part for part in node.inputs if quotient in part.dims[:axis] + part.dims[axis + 1 :])

    def aligned(part: Value) -> Value:
        sources = [part if k == axis else model for k in range(part.rank)]
        if all(source.dims[k] == part.dims[k] for k, source in enumerate(sources)):
            return part
        return op.reshape(part, [op.length(source, k) for k, source in enumerate(sources)])

    return op.concat([aligned(part) for part in node.inputs if part.dims[axis] != 0], axis)


@spelling("copied-parts", "Concat", "stacked-products")
def copied_parts(node: Node, op: Builder) -> Results | None:
    """Stacked products of one matrix go through `Max(y, y)`, as copies that TensorRT-RTX does not merge."""
    if not op.mismatches:
        return None
    products = stacked_products(node)
    return op.with_inputs(node, [copied(op, part) if part in products else part for part in node.inputs])
