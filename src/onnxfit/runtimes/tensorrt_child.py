"""The process that loads TensorRT's builder. It reads an order on standard input and reports on standard output.

Tested with TensorRT-RTX. The paths for classic TensorRT follow its API and have run only against a fake.
"""

import ctypes
import importlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

MARK = "onnxfit-event "  # The library and its plugins print there too.
_NO_DRIVER = "catchCudaError"  # Without a GPU, TensorRT-RTX logs this and carries on.


class Unavailable(Exception):
    """The order asks for something that this library or machine does not have."""


def tell(**event: object) -> None:
    sys.stdout.write(f"\n{MARK}{json.dumps(event)}\n")
    sys.stdout.flush()


def build(order: dict[str, Any]) -> None:
    trt = importlib.import_module(order["library"])
    tell(version=trt.__version__)
    if order["release"] and not f"{trt.__version__}.".startswith(f"{order['release']}."):
        return tell(stage="release")
    logger = logger_for(trt, lambda message: tell(error=message))
    trt.init_libnvinfer_plugins(logger, "")
    builder = trt.Builder(logger)
    tell(stage="options")
    for library in order["plugin_libraries"]:
        load_plugins(trt, library)
    config = _config(trt, builder, order)
    network = builder.create_network(_network_flags(trt, order["strongly_typed"]))
    parser = trt.OnnxParser(network, logger)
    tell(stage="parse")
    if not parser.parse_from_file(order["model"]):
        errors = [parser.get_error(index) for index in range(parser.num_errors)]
        errors = [error for error in errors if _NO_DRIVER not in str(error)]
        return tell(parser_errors=[str(error) for error in errors], nodes=[error.node() for error in errors])
    tell(stage="build")
    _add_profile(builder, network, config, order)
    if order["float32_layers"]:
        _hold_in_float32(trt, network, config, order["float32_layers"])
    if order["calibration_cache"]:
        calibrator = _cache_reader(trt, order["calibration_cache"].encode())  # It has to outlive the build.
        config.int8_calibrator = calibrator
    monitor = _monitor(trt) if hasattr(trt, "IProgressMonitor") else None  # It has to outlive the build.
    if monitor is not None:
        config.progress_monitor = monitor
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        return None
    tell(stage="write")
    if order["engine"]:
        Path(order["engine"]).write_bytes(plan)
    if order["timing_cache"]:
        Path(order["timing_cache"]).write_bytes(config.get_timing_cache().serialize())
    return tell(stage="done")


def load_plugins(trt: Any, path: str) -> None:
    """Most libraries register their plugins as they load. The newer kind has to be asked."""
    try:
        library = ctypes.CDLL(path, mode=ctypes.RTLD_GLOBAL)
    except OSError as error:
        raise Unavailable(f"the plugin library {path} does not load: {error}") from error
    if hasattr(library, "getCreators") or hasattr(library, "getPluginCreators"):
        trt.get_plugin_registry().load_library(path)


def _network_flags(trt: Any, strongly_typed: bool) -> int:
    names = ["EXPLICIT_BATCH", "STRONGLY_TYPED"] if strongly_typed else ["EXPLICIT_BATCH"]
    flags = trt.NetworkDefinitionCreationFlag
    return sum(1 << int(getattr(flags, name)) for name in names if hasattr(flags, name))


def _config(trt: Any, builder: Any, order: dict[str, Any]) -> Any:
    config = builder.create_builder_config()
    for switch in map(str.upper, order["switches"]):
        if not hasattr(trt.BuilderFlag, switch):
            raise Unavailable(f"this TensorRT has no {switch} switch; the precision has to be in the file")
        config.set_flag(getattr(trt.BuilderFlag, switch))
    if not order["tf32"]:
        config.clear_flag(trt.BuilderFlag.TF32)
    if order["workspace"] and hasattr(config, "set_memory_pool_limit"):
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, order["workspace"])
    elif order["workspace"]:
        config.max_workspace_size = order["workspace"]
    if order["timing_cache"]:
        saved = Path(order["timing_cache"])
        cache = config.create_timing_cache(saved.read_bytes() if saved.exists() else b"")
        if cache is None or not config.set_timing_cache(cache, False):
            raise Unavailable("the timing cache is damaged, or from another GPU or release; name a new file")
    if order["dla_core"] is not None:
        if order["dla_core"] >= builder.num_DLA_cores:
            raise Unavailable(f"there is no DLA core {order['dla_core']}: this machine has {builder.num_DLA_cores}")
        config.default_device_type, config.DLA_core = trt.DeviceType.DLA, order["dla_core"]
        if order["gpu_fallback"]:
            config.set_flag(trt.BuilderFlag.GPU_FALLBACK)
    if order["compute_capabilities"]:
        _choose_gpus(trt, config, order["compute_capabilities"])
    return config


def _choose_gpus(trt: Any, config: Any, wanted: list[str]) -> None:
    members = trt.ComputeCapability.__members__
    known = {f"{name[2:-1]}.{name[-1]}": member for name, member in members.items() if name.startswith("SM")}
    config.num_compute_capabilities = len(wanted)
    for index, capability in enumerate(wanted):
        if capability not in known or not config.set_compute_capability(known[capability], index):
            raise Unavailable(f"TensorRT-RTX builds for compute capability {', '.join(known)}, and not {capability}")


def _hold_in_float32(trt: Any, network: Any, config: Any, nodes: list[tuple[str, list[str]]]) -> None:
    """A node's name goes to one of its layers, and the names of its outputs to the tensors of the last."""
    names, tensors = {name for name, _ in nodes}, {tensor for _, outputs in nodes for tensor in outputs}
    for layer in map(network.get_layer, range(network.num_layers)):
        outputs = [layer.get_output(index) for index in range(layer.num_outputs)]
        if layer.name in names or any(output.name in tensors for output in outputs):
            layer.precision = trt.float32
            for index, output in enumerate(outputs):
                if output.dtype == trt.float32:
                    layer.set_output_type(index, trt.float32)
    flags = trt.BuilderFlag
    config.set_flag(
        flags.OBEY_PRECISION_CONSTRAINTS if hasattr(flags, "OBEY_PRECISION_CONSTRAINTS") else flags.STRICT_TYPES
    )


def _add_profile(builder: Any, network: Any, config: Any, order: dict[str, Any]) -> None:
    profile, is_needed = builder.create_optimization_profile(), False
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.is_shape_tensor and tensor.name in order["values"]:
            profile.set_shape_input(tensor.name, *order["values"][tensor.name])
            is_needed = True
        if -1 in tuple(tensor.shape) and tensor.name in order["shapes"]:
            profile.set_shape(tensor.name, *order["shapes"][tensor.name])
            is_needed = True
    if is_needed:
        config.add_optimization_profile(profile)


def logger_for(trt: Any, on_error: Callable[[str], None]) -> Any:
    class Logger(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.ERROR) and _NO_DRIVER not in message:
                on_error(message)

    return Logger()


def _cache_reader(trt: Any, cache: bytes) -> Any:
    """A calibrator that has no data, so the builder takes every scale from the cache."""

    class Reader(trt.IInt8EntropyCalibrator2):  # type: ignore[misc]
        def get_batch_size(self) -> int:
            return 1

        def get_batch(self, names: list[str]) -> None:
            return None

        def read_calibration_cache(self) -> bytes:
            return cache

        def write_calibration_cache(self, written: bytes) -> None:
            pass

    return Reader()


def _monitor(trt: Any) -> Any:
    phases: dict[str, tuple[str | None, int, int]] = {}  # Each one's parent, steps done and steps in all.

    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def phase_start(self, name: str, parent: str | None, steps: int) -> None:
            phases[name] = parent, 0, max(steps, 1)

        def step_complete(self, name: str, step: int) -> bool:
            parent, _, steps = phases[name]
            phases[name], share = (parent, step + 1, steps), (step + 1) / steps
            while parent in phases and parent != name:
                parent, done, steps = phases[parent]
                share = (done + share) / steps
            tell(phase=name, share=min(share, 1))
            return True

        def phase_finish(self, name: str) -> None:
            pass

    return Monitor()


if __name__ == "__main__":
    try:
        build(json.load(sys.stdin))
    except Unavailable as refusal:
        tell(error=str(refusal))
    except Exception as failure:
        tell(error=f"{type(failure).__name__}: {failure}")
