"""The process that loads TensorRT. It reads a request on standard input and keeps its progress in a file.

Tested with TensorRT-RTX. The path for classic TensorRT follows its API and has never run on hardware.
"""

import importlib
import json
import sys
from pathlib import Path
from typing import Any

_NO_DRIVER = "catchCudaError"  # Without a GPU, TensorRT-RTX logs this and carries on.


def build(request: dict[str, Any], answer: Path) -> None:
    trt = importlib.import_module(request["library"])
    errors: list[str] = []

    def reach(stage: str) -> None:
        answer.write_text(json.dumps({"version": trt.__version__, "stage": stage, "errors": errors}), encoding="utf-8")

    class Logger(trt.ILogger):  # type: ignore[name-defined,misc]
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.ERROR) and _NO_DRIVER not in message:
                errors.append(" ".join(message.split()))

    reach("start")
    logger = Logger()
    trt.init_libnvinfer_plugins(logger, "")
    builder = trt.Builder(logger)
    flags = trt.NetworkDefinitionCreationFlag
    network = builder.create_network(1 << int(flags.EXPLICIT_BATCH) if hasattr(flags, "EXPLICIT_BATCH") else 0)
    parser = trt.OnnxParser(network, logger)
    reach("parse")
    if not parser.parse_from_file(request["model"]):
        reported = [" ".join(str(parser.get_error(index)).split()) for index in range(parser.num_errors)]
        errors[:] = [text for text in reported if _NO_DRIVER not in text] or errors
        return reach("parse")
    config = builder.create_builder_config()
    config.add_optimization_profile(_profile(builder, network, request["inputs"]))
    reach("build")
    return reach("build" if builder.build_serialized_network(network, config) is None else "done")


def _profile(builder: Any, network: Any, inputs: dict[str, list[dict[str, Any]]]) -> Any:
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        samples = inputs.get(tensor.name, [])
        if samples and tensor.is_shape_tensor and samples[0]["values"] is not None:
            profile.set_shape_input(tensor.name, *_span([sample["values"] for sample in samples]))
        if samples and -1 in tuple(tensor.shape):
            profile.set_shape(tensor.name, *_span([sample["shape"] for sample in samples]))
    return profile


def _span(rows: list[list[int]]) -> tuple[list[int], list[int], list[int]]:
    columns = list(zip(*rows))
    return [min(column) for column in columns], rows[0], [max(column) for column in columns]


if __name__ == "__main__":
    build(json.load(sys.stdin), Path(sys.argv[1]))
