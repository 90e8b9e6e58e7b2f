"""A whole model."""

from dataclasses import dataclass

from onnx import ModelProto

from onnxfit.graph.node import DEFAULT_DOMAINS, Graph
from onnxfit.graph.weight_store import WeightStore


@dataclass(slots=True)
class Model:
    graph: Graph
    shell: ModelProto  # Everything but the graph: versions, metadata and local functions.
    store: WeightStore

    @property
    def opset(self) -> int:
        """The version of the default domain; 0 if the file imports none."""
        return max((entry.version for entry in self.shell.opset_import if entry.domain in DEFAULT_DOMAINS), default=0)

    def set_opset(self, version: int, domain: str = "") -> None:
        domains = (domain,) if domain else DEFAULT_DOMAINS
        entries = [entry for entry in self.shell.opset_import if entry.domain in domains]
        for entry in entries or [self.shell.opset_import.add(domain=domain)]:
            entry.version = version
