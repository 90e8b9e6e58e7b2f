"""An engine file where the other commands expect a model. Nothing here has run on a GPU."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from onnx import ValueInfoProto, helper

from onnxfit.errors import UsageError
from onnxfit.files import sniff
from onnxfit.files.guard import Role, protect
from onnxfit.files.read import ModelLike, Source, open_model
from onnxfit.graph import dtypes
from onnxfit.runtimes import tensorrt
from onnxfit.runtimes.base import RunFailure
from onnxfit.runtimes.cuda import Gpu
from onnxfit.runtimes.engine import Buffer, Engine, Port
from onnxfit.runtimes.engine_record import read_record, record_path
from onnxfit.runtimes.engine_runners import EngineRunner

_DOMAIN = "onnxfit.engine"


def engine_path(model: ModelLike | Source) -> Path | None:
    return Path(model) if isinstance(model, str | os.PathLike) and sniff.is_engine(Path(model)) else None


class EngineFile:
    def __init__(self, path: Path, plugin_libraries: Sequence[str] = ()) -> None:
        protect(Role.ENGINE, path)
        protect(Role.RECORD, record_path(path))
        gpu, self.record, data = Gpu(), read_record(path), path.read_bytes()
        library = self.record.library if self.record else tensorrt.installed_library(prefer_rtx=False)
        if not tensorrt.is_installed(library):
            raise UsageError(f"{path} was built by {library}, which is not installed")
        start = sniff.engine_start(data)
        prefix = {key: str(value) for key, value in json.loads(data[4:start]).items()} if start else {}
        self.metadata = self.record.metadata if self.record else prefix
        try:
            self.engine = Engine(library, data[start:], plugin_libraries, self.record.dla_core if self.record else None)
        except RunFailure as failure:
            raise UsageError(
                f"{path}: {failure}. An engine runs only on the release and GPU that built it"
            ) from failure
        self.runner = EngineRunner(gpu, self.engine)

    @property
    def usual_shapes(self) -> dict[str, list[int]]:
        return {port.name: port.profile[1] for port in self.engine.inputs if port.profile}

    def outline(self, shapes: Mapping[str, Sequence[int]] | None = None) -> Source:
        """An ONNX model with the engine's inputs and outputs, and one opaque node. `shapes` pins all inputs."""
        engine, known = self.engine, dict(shapes or {})
        try:
            known |= engine.output_shapes({n: Buffer(0, tuple(shape)) for n, shape in known.items()}) if known else {}
        except RunFailure as failure:
            raise UsageError(str(failure)) from failure
        inputs, outputs = _declared(engine.inputs, known), _declared(engine.outputs, known)
        node = helper.make_node("Engine", [x.name for x in inputs], [x.name for x in outputs], domain=_DOMAIN)
        opsets = [helper.make_opsetid("", 13), helper.make_opsetid(_DOMAIN, 1)]
        proto = helper.make_model(helper.make_graph([node], "engine", inputs, outputs), opset_imports=opsets)
        helper.set_model_props(proto, self.metadata)
        return open_model(proto)


def _declared(ports: Iterable[Port], known: Mapping[str, Sequence[int]]) -> list[ValueInfoProto]:
    return [
        helper.make_tensor_value_info(
            port.name,
            dtypes.from_numpy(port.dtype),
            [None if size < 0 else size for size in known.get(port.name, port.shape)],
        )
        for port in ports
    ]
