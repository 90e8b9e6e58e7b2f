"""The `tensorrt` backend: NumPy arrays through an engine. It has never run on hardware, only against fakes."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from onnxfit.graph.dtypes import Array
from onnxfit.runtimes import tensorrt
from onnxfit.runtimes.base import Feeds, Outputs, RunFailure, one_line
from onnxfit.runtimes.cuda import Gpu
from onnxfit.runtimes.engine import Buffer, Engine, Port


class EngineRunner:
    def __init__(self, gpu: Gpu, engine: Engine) -> None:
        self._gpu, self.engine = gpu, engine

    def run(self, feeds: Feeds) -> Outputs:
        gpu, ports = self._gpu, self.engine.inputs
        arrays = [_as_bound(feeds, port) for port in ports]
        buffers = {
            port.name: Buffer(array.ctypes.data if port.on_host else gpu.upload(port.name, array), array.shape)
            for port, array in zip(ports, arrays)
        }
        results = self.engine.enqueue(buffers, gpu.block, gpu.stream)
        gpu.wait()
        outputs = {port.name: np.empty(results[port.name].shape, port.dtype) for port in self.engine.outputs}
        for name, array in outputs.items():
            gpu.download(results[name].address, array)
        return outputs


class BuildingRunner:
    """Runs an ONNX file by building an engine, and builds again when an input falls outside its profile."""

    def __init__(self, model: Path, fp16: bool = False, plugin_libraries: Sequence[str] = ()) -> None:
        self._gpu, self._fp16, self._plugins = Gpu(), fp16, plugin_libraries
        self._library = tensorrt.installed_library(prefer_rtx=False)
        self._model, self._seen = model, list[Feeds]()
        self._runner: EngineRunner | None = None

    def run(self, feeds: Feeds) -> Outputs:
        if self._runner is None or self._ranges([*self._seen, feeds]) != self._ranges(self._seen):
            self._runner = None  # Its memory is needed for the build.
            self._runner = EngineRunner(self._gpu, self._build([*self._seen, feeds]))
            self._seen.append(feeds)
        return self._runner.run(feeds)

    def _ranges(self, samples: list[Feeds]) -> tuple[object, ...]:
        shapes, values = tensorrt.spanning(samples)
        ports = self._runner.engine.inputs if self._runner else []
        return shapes, [values.get(port.name) for port in ports if port.on_host]

    def _build(self, samples: list[Feeds]) -> Engine:
        with tempfile.TemporaryDirectory(prefix="onnxfit-") as folder:
            plan, ranges = Path(folder) / "model.engine", tensorrt.spanning(samples)
            # TF32 would hide an error of one part in a thousand behind its own.
            order = tensorrt.Order(self._library, str(self._model), *ranges, str(plan), tf32=False)
            report = tensorrt.build(
                replace(order, switches=["fp16"] if self._fp16 else [], plugin_libraries=self._plugins)
            )
            if report.stage != "done":
                raise RunFailure(f"TensorRT builds no engine: {one_line(' '.join(report.errors))}")
            return Engine(self._library, plan.read_bytes(), self._plugins)


def _as_bound(feeds: Feeds, port: Port) -> Array:
    if port.name not in feeds:
        raise RunFailure(f"there is no array for the engine's input '{port.name}'")
    array = np.asarray(feeds[port.name], port.dtype, order="C")
    if port.dtype.kind in "iu" and (array != feeds[port.name]).any():
        raise RunFailure(f"'{port.name}' holds numbers that do not fit the engine's {port.dtype}")
    return array
