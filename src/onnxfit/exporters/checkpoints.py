"""PyTorch's files. A pickle can run any code, so one that holds more than tensors is opened only on request."""

import io
import os
import pathlib
import pickle
import pickletools
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from onnxfit.backports import ignoring_warnings
from onnxfit.data.arrays import read_arrays
from onnxfit.errors import ModelFileError, UsageError
from onnxfit.exporters.loaded import Loaded
from onnxfit.exporters.signature import Arguments
from onnxfit.exporters.subject import describe
from onnxfit.extras import optional
from onnxfit.files import sniff

_HOLDERS = ("ema", "state_dict", "model_state_dict", "model", "net", "weights", "params")
_PREFIXES = ("module.", "_orig_mod.", "model.", "net.")


def kind_of(path: Path) -> str:
    """torchscript, program, safetensors, arrays, yolov5, ultralytics or pickle. Nothing in the file is run."""
    try:
        with path.open("rb") as file:
            head = file.read(sniff.HEAD_BYTES)
        if sniff.is_safetensors(head):
            return "safetensors"
        if not head.startswith((b"PK\x03\x04", b"\x80")):
            verdict = sniff.other_format(path, head) or "is not a PyTorch file; an ONNX model goes to `onnxfit fix`"
            raise ModelFileError(f"{path} {verdict}")
        if head.startswith(b"\x80"):
            return "pickle"
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2]: name for name in archive.namelist()}
            if "archive_format" in names or "serialized_exported_program.json" in names:
                return "program"
            if all(name.endswith(".npy") for name in names):
                return "arrays"
            if "constants.pkl" in names:
                return "torchscript"
            words = [
                word for _, word, _ in pickletools.genops(archive.read(names["data.pkl"])) if isinstance(word, str)
            ]
    except OSError as error:
        raise ModelFileError(f"cannot read {path}: {error.strerror}") from error
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise ModelFileError(f"{path} is not a whole PyTorch file; it may be truncated") from error
    if any(word.startswith(("models.yolo", "yolov5.models.yolo")) for word in words):
        return "yolov5"
    return "ultralytics" if any(word.startswith("ultralytics.nn.") for word in words) else "pickle"


def needs_the_flag(path: Path) -> UsageError:
    return UsageError(f"{path} is a pickle that can run any code as it loads; if you trust it, add --allow-pickle")


def unpickled(path: Path, allow_pickle: bool, package: str = "") -> Any:
    """`package` holds the modules that the checkpoint knows as `models` and `utils`."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if module.startswith("pathlib") and name.endswith("Path"):  # It may come from another system.
                return pathlib.PurePath
            is_moved = package and module.split(".")[0] in ("models", "utils")
            return super().find_class(f"{package}.{module}" if is_moved else module, name)

    reader = SimpleNamespace(__name__="pickle", Unpickler=Unpickler, load=pickle.load)
    options = {"weights_only": False, "pickle_module": reader} if allow_pickle else {"weights_only": True}
    try:
        return torch.load(path, map_location="cpu", **options)
    except (ImportError, AttributeError) as error:
        raise UsageError(
            f"{path} needs code that is missing ({error}); install it, or name its folder with --repo"
        ) from error
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and not allow_pickle:
            raise needs_the_flag(path) from error
        raise ModelFileError(f"{path} cannot be loaded: {describe(error)}") from error


def inner(checkpoint: Any) -> Any:
    """The module or the weights, out of what a training loop saved around them."""
    while isinstance(checkpoint, Mapping):
        held = [checkpoint[key] for key in _HOLDERS if isinstance(checkpoint.get(key), Mapping | torch.nn.Module)]
        if not held:
            break
        checkpoint = held[0]
    return checkpoint


def read_weights(path: Path, allow_pickle: bool) -> dict[str, torch.Tensor]:
    kind = kind_of(path)
    if kind in ("torchscript", "program"):
        raise UsageError(f"{path} is a whole model and needs no other source; run `onnxfit export {path}`")
    if kind == "arrays":
        return {name: torch.tensor(array) for name, array in read_arrays(path)[0].items()}
    try:
        is_plain = kind == "safetensors"
        found = optional("safetensors.torch", "torch").load_file(path) if is_plain else unpickled(path, allow_pickle)
    except (UsageError, ModelFileError):
        raise
    except Exception as error:
        raise ModelFileError(f"{path} cannot be loaded: {describe(error)}") from error
    found = inner(found)
    found = found.state_dict() if isinstance(found, torch.nn.Module) else found
    if not isinstance(found, Mapping) or not any(map(torch.is_tensor, found.values())):
        raise UsageError(f"{path} holds no weights, at its top or under any of {', '.join(_HOLDERS)}")
    return dict(found)


def load_weights(module: torch.nn.Module, weights: dict[str, torch.Tensor], origin: object) -> None:
    """All of them or an error: a layer that kept its random weights would export and verify."""
    own = module.state_dict(keep_vars=True)
    while not weights.keys() & own.keys():
        prefix = next((p for p in _PREFIXES if any(key.startswith(p) for key in weights)), None)
        if prefix is None:
            break
        weights = {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}
    try:
        missing, extra = module.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        raise UsageError(f"{origin} does not suit the model: {describe(error)}") from error
    filled = {id(own[key]) for key in weights if key in own}
    missing = [key for key in missing if id(own.get(key)) not in filled]  # Tied weights are saved once.
    if missing:
        raise UsageError(f"{origin} lacks {len(missing)} of the model's tensors, such as {', '.join(missing[:3])}")
    if extra:
        raise UsageError(f"{origin} holds {len(extra)} tensors that the model lacks, such as {', '.join(extra[:3])}")


def torchscript(path: Path) -> Loaded:
    try:
        with ignoring_warnings():  # That TorchScript is deprecated is no news about this file.
            return Loaded(torch.jit.load(path, map_location="cpu"))
    except Exception as error:
        raise ModelFileError(f"{path} cannot be loaded as TorchScript: {describe(error)}") from error


def program(path: Path, allow_pickle: bool) -> Loaded:
    if not allow_pickle and _holds_more_than_tensors(path):
        raise needs_the_flag(path)
    try:
        with _only_tensors(not allow_pickle), path.open("rb") as file:
            exported = torch.export.load(file)
    except Exception as error:
        raise ModelFileError(f"{path} cannot be loaded by torch.export: {describe(error)}") from error
    module = exported.module()
    if exported.example_inputs is None:
        return Loaded(module)
    example = Arguments(*exported.example_inputs)
    placeholders = {node.name: node.meta.get("val") for node in exported.graph.nodes if node.op == "placeholder"}
    declared = [placeholders.get(name) for name in exported.graph_signature.user_inputs]
    labels: dict[str, str] = {}
    axes = {
        name: {
            axis: labels.setdefault(str(size), f"{name}_{axis}" if axis or "batch" in labels.values() else "batch")
            for axis, size in enumerate(tensor.shape)
            if isinstance(size, torch.SymInt)
        }
        for name, tensor in zip(example.names(module), filter(torch.is_tensor, declared))
    }
    return Loaded(module, example, axes=axes)


def _holds_more_than_tensors(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if any(part in name.lower() for part in ("/aotinductor/", "/custom_obj_", "/opaque_obj_")):
                return True
            if name.endswith(".pt") and (data := archive.read(name)):
                with suppress(Exception):
                    torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
                    continue
                return True
    return False


@contextmanager
def _only_tensors(forced: bool) -> Iterator[None]:
    """torch.export falls back to the full unpickler by itself, unless this variable forbids it."""
    name = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"
    is_ours = forced and name not in os.environ
    if is_ours:
        os.environ[name] = "1"
    try:
        yield
    finally:
        if is_ours:
            del os.environ[name]
