"""What a rule can ask about the job in hand."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from onnxfit.analysis.infer import Inference
from onnxfit.graph.dtypes import Array
from onnxfit.graph.model import Model
from onnxfit.graph.node import Node
from onnxfit.graph.schema import schema_of
from onnxfit.graph.tensor import Tensor
from onnxfit.graph.value import Unknown, Value
from onnxfit.rewrite import spelling
from onnxfit.rewrite.available import Available
from onnxfit.rewrite.rule import Finding, Fix, Severity
from onnxfit.targets.limits import Limit, limits_of, missing_operator
from onnxfit.targets.releases import Target

ORIGINAL_IS_WRONG = "at some sizes the original runs and computes something else"


@dataclass
class Context:
    model: Model
    target: Target
    opset: int  # The result's.
    source_bytes: int = 0
    plugins: frozenset[str] = frozenset()
    seen_shapes: list[dict[str, tuple[int, ...]]] = field(default_factory=list)  # Of the user's sample inputs.
    inference: Inference = field(default_factory=Inference)
    available: Available = field(default_factory=Available)
    learned: set[str] = field(default_factory=set)  # What one finding tells the rules about the rest of the model.
    _constants: dict[Hashable, list[Value]] = field(default_factory=dict)

    def limit(self, key: str) -> Limit | None:
        return limits_of(self.target).get(key)

    def has_op(self, op_type: str) -> bool:
        """Whether a rule may bring in this standard operator."""
        schema = schema_of(op_type, self.opset)
        return schema is not None and self._imports(op_type, schema.has_body)

    def is_ahead(self, node: Node) -> bool:
        """Whether the driver has yet to reach a node, in the graph that it is sweeping."""
        return node in self.available.ahead

    def is_plugin(self, node: Node) -> bool:
        if node.op_type in self.plugins or node.op in self.plugins:
            return self.target.loads_plugins
        return node.schema is None and node.op_type in self.target.plugins

    def accepts(self, node: Node) -> bool:
        """Whether the target has an importer for the operator."""
        if node.domain and self.target.is_tensorrt:  # The parser looks at the name alone.
            return self.is_plugin(node)
        return self.is_plugin(node) or self._imports(node.op, node.schema is not None and node.schema.has_body)

    def _imports(self, op: str, expands: bool) -> bool:
        return op in self.target.operators or (expands and not self.target.is_tensorrt)

    def is_in_opset(self, node: Node) -> bool:
        if node.domain or node.opset == self.opset or node.schema is None:
            return True
        return node.schema is schema_of(node.op_type, self.opset)

    def why_unspellable(self, node: Node) -> str | None:
        """Why no single node of the result's opset can stand for this one."""
        if self.is_in_opset(node):
            return None
        try:
            spelling.spell(spelling.newest_call(node), self.opset)
        except Unknown as reason:
            return str(reason)
        return None

    def violation(self, conditions: Mapping[str, object], fix: Fix | None = None, **details: Any) -> Finding | None:
        """A finding for the first of these limits that holds on the target and whose condition is met."""
        for key, met in conditions.items():
            if met and (limit := self.limit(key)):
                return Finding(limit.summary, fix, limit, **details)
        return None

    def obstacle(self, node: Node, fix: Fix | None, conditions: Mapping[str, object] | None = None) -> Finding | None:
        """A finding if the target lacks the operator, a limit is violated, or the opset cannot express the node."""
        if self.is_plugin(node):
            return None
        if not self.accepts(node):
            limit = missing_operator(node.op, self.target)
            return Finding(limit.summary, fix, limit)
        if finding := self.violation(conditions or {}, fix):
            return finding
        if reason := self.why_unspellable(node):
            return Finding(f"it cannot be written in opset {self.opset}: {reason}", fix, severity=Severity.WARNING)
        return None

    def constant(self, array: Array, name: str = "const") -> Value:
        return self.shared(Value(name, Tensor.of(array, self.model.vault), generated=True))

    def shared(self, literal: Value) -> Value:
        """The first literal seen with exactly this content."""
        assert literal.tensor
        candidates = self._constants.setdefault(literal.tensor.fingerprint(), [])
        for candidate in candidates:
            if candidate.tensor and candidate.tensor.same_as(literal.tensor):
                return candidate
        candidates.append(literal)
        return literal
