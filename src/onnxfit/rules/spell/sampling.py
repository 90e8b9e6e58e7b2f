"""GridSample, as TensorRT-RTX's builder needs it."""

from onnxfit.graph.node import Node
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Results, spelling
from onnxfit.rules.spell.copies import stored


@spelling("sampled-copy", "GridSample", "grid-sample-fusion")
def sampled_copy(node: Node, op: Builder) -> Results | None:
    """Nodes read the samples through `Max(y, y)` and a Tile of one, so that the builder cannot fuse them in."""
    if not op.mismatches:
        return None
    (y,) = op.with_inputs(node, node.inputs)
    return stored(op, y)
