"""Which family a classifier is of. They differ only in how they want their pictures."""

from collections.abc import Mapping
from typing import NamedTuple

from onnxfit.data.preprocessing import IMAGENET, Preparation
from onnxfit.graph.value import Value
from onnxfit.vision import tracing

_POOLS = ("GlobalAveragePool", "ReduceMean")


class Family(NamedTuple):
    title: str
    preparation: Preparation
    evidence: str | None = None  # None where nothing shows the family, and the usual one is assumed.


def classifier_family(scores: Value, metadata: Mapping[str, str]) -> Family:
    if metadata.get("task") == "classify":
        return Family("an Ultralytics classifier", Preparation(), "its metadata names the task classify")
    if _ends_as_ultralytics(scores):
        evidence = "it ends in a SiLU, its only global pool, one layer and a Softmax"
        return Family("an Ultralytics classifier", Preparation(), evidence)
    return Family("a classifier", IMAGENET)


def _ends_as_ultralytics(scores: Value) -> bool:
    """EfficientNet pools in every block, and YOLOv5's classifier gives logits. Both want ImageNet's mean."""
    if "Softmax" not in tracing.last_ops(scores):
        return False
    pools = [node for node in tracing.earlier_nodes(scores) if node.op in _POOLS]
    if len(pools) != 1 or not (product := tracing.uncopied(pools[0].inputs[0]).made_by("Mul")):
        return False
    factors = [tracing.uncopied(x) for x in product.inputs]
    return any((gate := x.made_by("Sigmoid")) and tracing.uncopied(gate.inputs[0]) in factors for x in factors)
