"""RF-DETR, which reads as Hugging Face's RT-DETR does and wants ImageNet's normalisation."""

from onnxfit.data.preprocessing import IMAGENET
from onnxfit.vision import tracing
from onnxfit.vision.head import Layout, ModelFacts
from onnxfit.vision.heads.rtdetr import RtDetrLogits, has_plain_queries


class RfDetr(RtDetrLogits):
    """`dets` as centres and sizes in fractions, and `labels` with a logit for each class id"""

    name = "rfdetr"
    title = "RF-DETR"
    preparation = IMAGENET

    def evidence(self, layout: Layout, facts: ModelFacts) -> str | None:
        logits, boxes = (facts.outputs[name] for name in layout.outputs)
        if has_plain_queries(logits) and "Exp" in tracing.last_ops(boxes):
            return "a TopK chooses the queries of its decoder, and their sizes pass an Exp"
        return None
