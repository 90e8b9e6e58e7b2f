"""The inference program that goes beside an adapted detector, and what it has to know of the model."""

import json
from pathlib import Path

from onnxfit.consumers.consumer import MODEL_FILE, Fitted, Request, Wrapped
from onnxfit.consumers.launching import ENGINE_FILE
from onnxfit.data.pictures import is_channels_last
from onnxfit.deploy import board
from onnxfit.graph import dtypes
from onnxfit.runtimes.tensorrt import CLASSIC, RTX
from onnxfit.verify.stand_ins import infer_all
from onnxfit.vision.geometry.keypoints import Keypoints

SCRIPT, CONFIG = "infer.py", "infer.json"


def script() -> bytes:
    """It is never imported here, since it needs OpenCV."""
    return Path(board.__file__).with_name(SCRIPT).read_bytes().replace(b"\r\n", b"\n")


def config(request: Request, wrapped: Wrapped, fitted: Fitted) -> bytes:
    assert wrapped.preparation and wrapped.nms
    graph, preparation, target = infer_all(fitted.source.load()).graph, wrapped.preparation, request.target
    image, last = graph.inputs[0], graph.outputs[0].producer
    channels_last, geometry = is_channels_last(image), wrapped.nms.geometry
    document = {
        "format": "onnxfit inference config",
        "version": 1,
        "model": MODEL_FILE,
        "engine": ENGINE_FILE,
        "library": (RTX if target.is_rtx else CLASSIC) if target.is_tensorrt else None,
        "plugin": last.op_type if last and wrapped.without_plugin else None,
        "plugin_libraries": list(request.options.engine.plugin_libraries),
        "input": image.name,
        "type": dtypes.to_numpy(image.dtype).name,
        "channels_last": channels_last,
        "size": image.dims[1:3] if channels_last else image.dims[2:],
        "fit": preparation.fit,
        "padding": preparation.padding,
        "bgr": preparation.bgr,
        "mean": preparation.mean,
        "std": preparation.std,
        "task": geometry.task,
        "skeleton": geometry.skeleton if isinstance(geometry, Keypoints) else [],
        "confidence": wrapped.nms.confidence,
        "names": wrapped.labels,
    }
    return ("{\n" + ",\n".join(f' "{key}": {json.dumps(value)}' for key, value in document.items()) + "\n}\n").encode()
