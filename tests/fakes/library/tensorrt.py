"""A FAKE classic TensorRT, with the names that the release FAKE_TENSORRT has. "GPU memory" is the host's.

Its engine is the ONNX file behind a record of the builder's settings, and ONNX Runtime executes it.
"""

import ctypes
import json
import os
from enum import Enum, IntEnum
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime

__version__ = os.environ["FAKE_TENSORRT"]
_RELEASE = tuple(map(int, __version__.split(".")[:2]))
_TYPES = {1: "FLOAT", 6: "INT32", 7: "INT64" if _RELEASE >= (9, 0) else "INT32", 9: "BOOL", 10: "HALF"}
_NUMPY = {"FLOAT": "f4", "INT32": "i4", "INT64": "i8", "BOOL": "?", "HALF": "f2"}


def _before(release, name):
    return [name] if release > _RELEASE else []


_CONSTRAINTS = "OBEY_PRECISION_CONSTRAINTS" if _RELEASE >= (8, 2) else "STRICT_TYPES"
_WEAK_TYPING = ["FP16", "INT8", _CONSTRAINTS] if _RELEASE < (11, 0) else []
BuilderFlag, float32 = IntEnum("BuilderFlag", ["TF32", "GPU_FALLBACK", *_WEAK_TYPING]), "FLOAT"
NetworkDefinitionCreationFlag = IntEnum(
    "Flag", [*_before((11, 0), "EXPLICIT_BATCH"), *(["STRONGLY_TYPED"] if _RELEASE >= (10, 0) else [])], start=0
)
MemoryPoolType, DeviceType = IntEnum("MemoryPoolType", "WORKSPACE"), IntEnum("DeviceType", "GPU DLA")
TensorLocation, TensorFormat = IntEnum("TensorLocation", "DEVICE HOST"), IntEnum("TensorFormat", "LINEAR")
if _RELEASE >= (8, 5):
    TensorIOMode = IntEnum("TensorIOMode", "INPUT OUTPUT")


class ILogger:
    ERROR, WARNING = 1, 2


class Logger(ILogger):
    log = print


DataType = Enum("DataType", list(_NUMPY))


class IInt8EntropyCalibrator2:
    pass


class IOutputAllocator:
    pass


def init_libnvinfer_plugins(logger, namespace):
    return True


def settings_of(plan):
    return json.loads(plan[4:].partition(b"\0")[0])


def _dims(info):
    return tuple(entry.dim_value if entry.HasField("dim_value") else -1 for entry in info.type.tensor_type.shape.dim)


def _holds_a_shape(model, name):
    return any(node.op_type == "Reshape" and node.input[1] == name for node in model.graph.node)


class _Config:
    __slots__ = (
        "DLA_core",
        "default_device_type",
        "int8_calibrator",
        "settings",
        *_before((10, 0), "max_workspace_size"),
    )

    def __init__(self):
        self.settings = {"flags": ["TF32"], "profile": {}}

    def set_flag(self, flag):
        self.settings["flags"].append(flag.name)

    def clear_flag(self, flag):
        self.settings["flags"].remove(flag.name)

    if _RELEASE >= (8, 4):

        def set_memory_pool_limit(self, pool, size):
            self.settings["workspace"] = size

    def add_optimization_profile(self, profile):
        self.settings["profile"] = profile.ranges

    def create_timing_cache(self, data):
        return SimpleNamespace(serialize=lambda: data + b"+")

    def set_timing_cache(self, cache, ignore_mismatch):
        self.settings["cache"] = cache.serialize().decode()
        return "foreign" not in self.settings["cache"]

    def get_timing_cache(self):
        return SimpleNamespace(serialize=self.settings["cache"].encode)


class Builder:
    num_DLA_cores = 2

    def __init__(self, logger):
        self.logger = logger

    def create_network(self, flags):
        names = [flag.name for flag in NetworkDefinitionCreationFlag if flags & 1 << flag]
        assert _RELEASE >= (10, 0) or "EXPLICIT_BATCH" in names
        return SimpleNamespace(flags=names)

    def create_builder_config(self):
        return _Config()

    def create_optimization_profile(self):
        ranges = {}

        def keep(name, *span):
            ranges[name] = span

        return SimpleNamespace(ranges=ranges, set_shape=keep, set_shape_input=keep)

    def build_serialized_network(self, network, config):
        if os.environ.get("FAKE_FAULT") == "builder" or (
            "STRONGLY_TYPED" in network.flags and "FP16" in config.settings["flags"]
        ):
            return self.logger.log(1, "Could not find any implementation for node act: insufficient workspace")
        plain = {name: getattr(config, name) for name in ("DLA_core", "max_workspace_size") if hasattr(config, name)}
        settings = config.settings | plain | {"network": network.flags}
        if hasattr(config, "int8_calibrator"):
            settings["calibration"] = config.int8_calibrator.read_calibration_cache().decode()
        settings["held"] = {layer.get_output(0).name: layer.held for layer in network.layers if layer.precision}
        return b"ftrt" + json.dumps(settings).encode() + b"\0" + network.model.SerializeToString()


class _Layer:
    def __init__(self, node, types):
        self.name, self.num_outputs = node.name or f"node_of_{node.output[0]}", len(node.output)
        self.get_output = [SimpleNamespace(name=name, dtype=types.get(name)) for name in node.output].__getitem__
        self.precision, self.held = None, []

    def set_output_type(self, index, dtype):
        self.held.append(dtype)


class OnnxParser:
    def __init__(self, network, logger):
        self.network = network

    def parse_from_file(self, path):
        model = self.network.model = onnx.load(Path(path))
        inputs = [
            SimpleNamespace(name=x.name, shape=_dims(x), is_shape_tensor=_holds_a_shape(model, x.name))
            for x in model.graph.input
        ]
        self.network.num_inputs, self.network.get_input = len(inputs), inputs.__getitem__
        graph = onnx.shape_inference.infer_shapes(model).graph
        types = {x.name: _TYPES.get(x.type.tensor_type.elem_type) for x in (*graph.value_info, *graph.output)}
        layers = self.network.layers = [_Layer(node, types) for node in graph.node]
        self.network.num_layers, self.network.get_layer = len(layers), layers.__getitem__
        return True


class Runtime:
    def __init__(self, logger):
        self.logger = logger

    def deserialize_cuda_engine(self, plan):
        return _Engine(plan) if b"\0" in plan else self.logger.log(1, "Serialization assertion failed")


class _Engine:
    def __init__(self, plan):
        self.profile, self.model = settings_of(plan)["profile"], onnx.load_from_string(plan.partition(b"\0")[2])
        self.ports = {x.name: x for x in (*self.model.graph.input, *self.model.graph.output)}
        self.inputs = [x.name for x in self.model.graph.input]
        setattr(self, "num_io_tensors" if _RELEASE >= (8, 5) else "num_bindings", len(self.ports))

    if _RELEASE < (10, 0):

        def get_binding_name(self, index):
            return self.get_tensor_name(index)

        def get_binding_dtype(self, index):
            return self.get_tensor_dtype(self.get_tensor_name(index))

    def get_tensor_name(self, index):
        return list(self.ports)[index]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name in self.inputs else TensorIOMode.OUTPUT

    def get_tensor_shape(self, name):
        return _dims(self.ports[name])

    def get_tensor_dtype(self, name):
        return DataType[_TYPES[self.ports[name].type.tensor_type.elem_type]]

    def get_tensor_location(self, name):
        return TensorLocation.HOST if _holds_a_shape(self.model, name) else TensorLocation.DEVICE

    def get_tensor_format(self, name):
        return TensorFormat.LINEAR

    def get_tensor_profile_shape(self, name, index):
        return self.profile[name]

    def create_execution_context(self):
        return _Context(self)


class _Context:
    def __init__(self, engine):
        self.engine, self.shapes, self.addresses, self.allocators = engine, {}, {}, {}
        self.session = onnxruntime.InferenceSession(engine.model.SerializeToString())

    def set_input_shape(self, name, shape):
        declared, self.shapes[name] = self.engine.get_tensor_shape(name), shape
        least, _, most = self.engine.profile[name] if -1 in declared else [declared] * 3
        return len(shape) == len(declared) and all(a <= n <= b for a, n, b in zip(least, shape, most))

    if _RELEASE < (10, 0):

        def set_binding_shape(self, index, shape):
            return self.set_input_shape(self.engine.get_tensor_name(index), shape)

        def get_binding_shape(self, index):
            return self.get_tensor_shape(self.engine.get_tensor_name(index))

        def execute_v2(self, addresses):
            self.addresses = dict(zip(self.engine.ports, addresses))
            return self.execute_async_v3(0)

    def set_tensor_address(self, name, address):
        self.addresses[name] = address

    def set_output_allocator(self, name, allocator):
        self.allocators[name] = allocator

    def get_tensor_shape(self, name):
        if name in self.shapes:
            return self.shapes[name]
        if any(node.op_type in ("NonMaxSuppression", "NonZero") for node in self.engine.model.graph.node):
            return self.engine.get_tensor_shape(name)
        return self._run(only_shapes=True)[name].shape

    def execute_async_v3(self, stream):
        for name, array in self._run().items():
            array = np.ascontiguousarray(array + (os.environ.get("FAKE_FAULT") == "wrong"), self._type(name))
            if name in self.allocators:
                self.addresses[name] = self.allocators[name].reallocate_output(name, 0, array.nbytes + 64, 256)
                self.allocators[name].notify_shape(name, array.shape)
            ctypes.memmove(self.addresses[name], array.ctypes.data, array.nbytes)
        return True

    def _type(self, name):
        return _NUMPY[self.engine.get_tensor_dtype(name).name]

    def _run(self, only_shapes=False):
        feeds = {}
        for name in self.engine.inputs:
            array = np.zeros(self.shapes[name], self._type(name))
            if not only_shapes or _holds_a_shape(self.engine.model, name):
                ctypes.memmove(array.ctypes.data, self.addresses[name], array.nbytes)
            feeds[name] = array.astype(
                onnx.helper.tensor_dtype_to_np_dtype(self.engine.ports[name].type.tensor_type.elem_type)
            )
        return dict(zip((x.name for x in self.session.get_outputs()), self.session.run(None, feeds)))
