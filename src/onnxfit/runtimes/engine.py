"""Executes a TensorRT engine on memory that its caller owns. It has never run on hardware, only against a fake."""

import importlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onnxfit.errors import UsageError
from onnxfit.graph import dtypes
from onnxfit.runtimes.base import RunFailure, one_line
from onnxfit.runtimes.tensorrt import Range, title_of
from onnxfit.runtimes.tensorrt_child import Unavailable, load_plugins, logger_for

Allocate = Callable[[str, int], int]  # From an output's name and size in bytes to an address on the GPU.
_LOGGERS: list[Any] = []  # TensorRT keeps using the first that it was given, so none may be collected.
_ONNX_TYPE_NAMES = {"HALF": "FLOAT16", "BF16": "BFLOAT16", "FP8": "FLOAT8E4M3FN", "FP4": "FLOAT4E2M1"}


class Buffer(NamedTuple):
    address: int
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Port:
    """An input or an output. -1 is a dynamic axis."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    on_host: bool  # A shape tensor stays in the CPU's memory.
    profile: Range | None = None


class Engine:
    def __init__(self, library: str, plan: bytes, plugin_libraries: Sequence[str] = (), dla_core: int | None = None):
        self._trt = trt = importlib.import_module(library)
        self.title = title_of(library, trt.__version__)
        if not hasattr(trt, "TensorIOMode"):
            raise UsageError(f"running an engine needs TensorRT 8.5 or later, and this is {self.title}")
        self._errors: list[str] = []
        self._logger = logger_for(trt, self._errors.append)
        _LOGGERS.append(self._logger)
        trt.init_libnvinfer_plugins(self._logger, "")
        try:
            for path in plugin_libraries:
                load_plugins(trt, path)
        except Unavailable as error:
            raise UsageError(str(error)) from error
        self._runtime = trt.Runtime(self._logger)
        if dla_core is not None:
            self._runtime.DLA_core = dla_core
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        self._require(self._engine is not None, f"{self.title} cannot load the engine")
        self._context = self._engine.create_execution_context()
        self._require(self._context is not None, "the engine gets no execution context")
        names = [self._engine.get_tensor_name(index) for index in range(self._engine.num_io_tensors)]
        is_input = {name: self._engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT for name in names}
        self.inputs = [self._port(name, True) for name in names if is_input[name]]
        self.outputs = [self._port(name, False) for name in names if not is_input[name]]
        self._allocator = _allocator(trt)

    def output_shapes(self, inputs: Mapping[str, Buffer]) -> dict[str, tuple[int, ...]]:
        """Bind the inputs. An axis whose length depends on the data is -1."""
        for port in self.inputs:
            address, shape = inputs[port.name]
            taken = f"from {port.profile[0]} to {port.profile[2]}" if port.profile else list(port.shape)
            refusal = f"'{port.name}' has shape {list(shape)}, and the engine takes {taken}"
            self._require(self._context.set_input_shape(port.name, shape), refusal)
            self._context.set_tensor_address(port.name, address)
        return {port.name: tuple(self._context.get_tensor_shape(port.name)) for port in self.outputs}

    def enqueue(self, inputs: Mapping[str, Buffer], allocate: Allocate, stream: int) -> dict[str, Buffer]:
        """The outputs hold their data once the stream gets there."""
        shapes, allocator = self.output_shapes(inputs), self._allocator
        allocator.allocate, allocator.addresses, allocator.shapes = allocate, {}, shapes
        for port in self.outputs:
            if -1 in shapes[port.name]:
                self._context.set_tensor_address(port.name, 0)
                self._context.set_output_allocator(port.name, allocator)
            else:
                size = math.prod(shapes[port.name]) * port.dtype.itemsize
                allocator.addresses[port.name] = allocate(port.name, size)
                self._context.set_tensor_address(port.name, allocator.addresses[port.name])
        self._require(self._context.execute_async_v3(stream), "the engine failed")
        return {name: Buffer(allocator.addresses[name], shape) for name, shape in shapes.items()}

    def _port(self, name: str, is_input: bool) -> Port:
        engine = self._engine
        shape, type_name = tuple(engine.get_tensor_shape(name)), engine.get_tensor_dtype(name).name
        on_host = engine.get_tensor_location(name) == self._trt.TensorLocation.HOST
        if engine.get_tensor_format(name) != self._trt.TensorFormat.LINEAR or (on_host and not is_input):
            raise UsageError(f"the engine's '{name}' is not a plain array on the GPU, which onnxfit cannot handle")
        dtype = dtypes.to_numpy(dtypes.BY_NAME[_ONNX_TYPE_NAMES.get(type_name, type_name)])
        has_profile = is_input and -1 in shape
        profile = [list(sizes) for sizes in engine.get_tensor_profile_shape(name, 0)] if has_profile else None
        return Port(name, dtype, shape, on_host, profile)

    def _require(self, succeeded: bool, otherwise: str) -> None:
        said, self._errors[:] = one_line(" ".join(self._errors)), []
        if not succeeded:
            raise RunFailure(f"{otherwise}: {said}" if said else otherwise)


def _allocator(trt: Any) -> Any:
    class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
        def reallocate_output(self, name: str, memory: int, size: int, alignment: int, stream: int = 0) -> int:
            self.addresses[name] = self.allocate(name, size)
            return self.addresses[name]

        reallocate_output_async = reallocate_output

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shapes[name] = tuple(shape)

    return Allocator()
