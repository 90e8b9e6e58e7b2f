"""DeepStream's nvinfer, with DeepStream-Yolo's parser. Read from documents and source; not run on a device."""

from collections.abc import Mapping

from onnxfit.consumers.wrapping import Suppression, Wrapper, record_of
from onnxfit.detectors import in_graph
from onnxfit.detectors.frames import Placement
from onnxfit.detectors.layout import Layout, Pixels
from onnxfit.files.read import Source


def pixels_for(layout: Layout) -> Pixels:
    """nvinfer has one scale for all channels, so any other normalisation goes into the graph."""
    return Pixels(fit=layout.pixels.fit)


def wrap(source: Source, layout: Layout, names: list[str], rules: Suppression) -> Source:
    wrapper = Wrapper(source)
    wrapper.feed("input", pixels_for(layout), layout.pixels, Placement(0, 0, *layout.size))
    found = in_graph.decode(wrapper.op, layout, [wrapper.outputs[name] for name in layout.outputs], len(names))
    rows = wrapper.op.unsqueeze(in_graph.as_rows(wrapper.op, found), [0])
    return wrapper.finish({"output": rows}, names, record_of("end2end", pixels_for(layout), rules.iou))


def config(layout: Layout, classes: int, rules: Suppression) -> bytes:
    properties = {
        "gie-unique-id": 1,
        "process-mode": 1,
        "network-type": 0,
        "network-mode": 2,
        "batch-size": 1,
        "onnx-file": "model.onnx",
        "model-engine-file": "model.onnx_b1_gpu0_fp16.engine",
        "labelfile-path": "labels.txt",
        "num-detected-classes": classes,
        "net-scale-factor": 1 / 255,
        "model-color-format": 0,
        "maintain-aspect-ratio": int(layout.pixels.fit in ("letterbox", "corner")),
        "symmetric-padding": int(layout.pixels.fit == "letterbox"),
        "cluster-mode": 4 if rules.iou is None else 2,
        "parse-bbox-func-name": "NvDsInferParseYolo",
        "custom-lib-path": "libnvdsinfer_custom_impl_Yolo.so",
    }
    thresholds = {"pre-cluster-threshold": rules.confidence, "topk": 300} | (
        {"nms-iou-threshold": rules.iou} if rules.iou else {}
    )
    sections: dict[str, Mapping[str, object]] = {"property": properties, "class-attrs-all": thresholds}
    return "\n".join(
        f"[{name}]\n" + "".join(f"{k}={v}\n" for k, v in entries.items()) for name, entries in sections.items()
    ).encode()
