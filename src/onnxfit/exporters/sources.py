"""From what the user names to a module."""

import importlib
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from onnxfit.errors import OnnxfitError, UsageError
from onnxfit.exporters import checkpoints, yolo, zoos
from onnxfit.exporters.loaded import Loaded
from onnxfit.exporters.options import ExportOptions
from onnxfit.exporters.subject import describe

_FORMS = "package.module:callable, FILE.py:callable, a .pt or .pt2 file, timm:NAME or torchvision:NAME"


@contextmanager
def importing_from(*folders: Path) -> Iterator[None]:
    """As `python script.py` would. A module may import more while it runs, so this spans the whole export."""
    before = list(sys.path)
    sys.path[:0] = [str(folder.absolute()) for folder in folders]
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path[:] = before


def load(source: str, options: ExportOptions) -> Loaded:
    try:
        return _load(source, options)
    except OnnxfitError:
        raise
    except (Exception, SystemExit) as error:  # The user's code, or a download.
        raise UsageError(f"{source} does not load: {describe(error)}") from error


def _load(source: str, options: ExportOptions) -> Loaded:
    if Path(source).is_file() and not source.endswith(".py"):
        if options.weights:
            raise UsageError(f"{source} holds its own weights, so --weights does not apply")
        return _from_file(Path(source), options)
    weights = checkpoints.read_weights(options.weights, options.allow_pickle) if options.weights else None
    prefixed = re.fullmatch(r"(\w+)[:/](.+)", source)
    place, _, attribute = source.rpartition(":")
    if prefixed and prefixed[1] in zoos.ZOOS:
        loaded = _from_zoo(prefixed[1], prefixed[2], options, weights)
    elif place and all(part.isidentifier() for part in attribute.split(".")):
        loaded = _from_code(place, attribute)
    elif re.search(r"[/\\]|\.(pt2?|pth|ckpt|torchscript|ts)$", source):
        raise UsageError(f"{source} {'is a folder' if Path(source).is_dir() else 'does not exist'}")
    elif not source.endswith(".py") and (zoo := zoos.zoo_of(source)):
        loaded = _from_zoo(zoo, source, options, weights)
    else:
        raise UsageError(f"'{source}' is not a file or the name of a model; a source is {_FORMS}")
    if weights:
        checkpoints.load_weights(loaded.module, weights, options.weights)
    return loaded


def _from_zoo(zoo: str, name: str, options: ExportOptions, weights: zoos.Weights) -> Loaded:
    downloads = options.pretrained and not weights
    try:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)  # So that random weights too give the same file each time.
            loaded = zoos.ZOOS[zoo](name, downloads, weights)
    except OSError as error:
        advice = "; give a file with --weights, or --no-pretrained for random ones" if downloads else ""
        raise UsageError(f"{zoo} cannot fetch {name} ({describe(error)}){advice}") from error
    origin = "its pretrained weights" if downloads else "your weights" if weights else "RANDOM weights"
    loaded.notes.append(f"the model is {zoo}'s {name} with {origin}")
    return loaded


def _from_file(path: Path, options: ExportOptions) -> Loaded:
    kind = checkpoints.kind_of(path)
    if kind == "torchscript":
        return checkpoints.torchscript(path)
    if kind == "program":
        return checkpoints.program(path, options.allow_pickle)
    if kind in ("yolov5", "ultralytics"):
        return yolo.load(kind, path, options)
    held = None if kind != "pickle" else checkpoints.inner(checkpoints.unpickled(path, options.allow_pickle))
    if not isinstance(held, torch.nn.Module):
        raise UsageError(
            f"{path} holds weights and no model; say whose they are, as in "
            f"`onnxfit export package.module:callable --weights {path}`"
        )
    return Loaded(held)


def _from_code(place: str, attribute: str) -> Loaded:
    """The attribute is a module, or a callable that returns one, perhaps with example inputs."""
    code = _script(Path(place)) if place.endswith(".py") else importlib.import_module(place)
    found: Any = reduce(getattr, attribute.split("."), code)
    made = found if isinstance(found, torch.nn.Module) else found()
    module, example = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    if not isinstance(module, torch.nn.Module):
        raise UsageError(f"{place}:{attribute} gives {type(made).__name__}, and not a torch.nn.Module")
    return Loaded(module, example)


def _script(path: Path) -> ModuleType:
    spec = spec_from_file_location(f"onnxfit_source_{path.stem}", path)
    assert spec and spec.loader
    sys.path.insert(0, str(path.absolute().parent))
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
