"""No input is overwritten, and no file is written twice.

A public function is `@guarded`, and declares its files with `protect` and `reserve` before it starts to work.
Every write ends in `admit`, so a file that nobody declared is held to the same rules.
"""

import errno
import os
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum
from functools import wraps
from pathlib import Path
from typing import NamedTuple, ParamSpec, TypeAlias, TypeVar

from onnxfit.errors import ModelFileError, UsageError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Named: TypeAlias = str | os.PathLike[str] | None
Identity: TypeAlias = tuple[int, int] | str  # Device and inode, or the real path of a file that is yet to be.


class Role(Enum):
    """What a file is to a command. An output may take the place of an input only in the same role."""

    MODEL = "the model"
    EXTERNAL_DATA = "external data that holds the model's weights"  # As an output it is named by its content.
    PLAN = "the precision plan"
    CALIBRATION_CACHE = "the calibration cache"
    INPUTS = "the sample inputs"
    PICTURE = "one of the pictures"
    EXPECTED = "the expected outputs"
    LABELS = "the labels"
    DATA_SET = "a file of the data set"
    ANCHORS = "the anchors"
    RULES = "a file of rules"
    CHECKPOINT = "the checkpoint"
    CODE = "source code"
    PLUGIN = "a plugin library"
    ENGINE = "the engine"
    RECORD = "the engine's record"
    TIMING_CACHE = "the timing cache"
    REPORT = "the report"
    PLOT = "the plot"
    DRAWING = "a drawing of detections"
    SAVED_INPUTS = "the saved inputs"
    SAVED_OUTPUTS = "the saved outputs"
    REDUCED = "the reduced model or its arrays"
    IN_FOLDER = "a file of the output folder"
    OTHER = "another output"


class _Use(NamedTuple):
    path: Path
    role: Role


@dataclass
class _Files:
    inputs: dict[Identity, list[_Use]] = field(default_factory=dict)
    outputs: dict[Identity, _Use] = field(default_factory=dict)
    folders: dict[Identity, _Use] = field(default_factory=dict)  # Those that an output lies in.
    reserved: dict[Path, set[Role]] = field(default_factory=dict)
    written: set[Identity] = field(default_factory=set)


_current: ContextVar[_Files | None] = ContextVar("files", default=None)


def guarded(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Each call keeps its own account of files."""

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        token = _current.set(_Files())
        try:
            return function(*arguments, **keywords)
        finally:
            _current.reset(token)

    return call


def protect(role: Role, *inputs: Named) -> None:
    """Declares files that were given. One that is missing is left for its reader to report."""
    files = _current.get() or _Files()
    for path in (Path(named) for named in inputs if named is not None and os.path.isfile(named)):  # noqa: PTH113
        use, identity = _Use(path, role), _identity(path)
        files.inputs.setdefault(identity, []).append(use)
        if identity in files.outputs:
            _require_replaceable(use, files.outputs[identity])


def reserve(role: Role, *outputs: Named) -> None:
    """Declares files that may be written, and refuses one that must not or cannot be."""
    files = _current.get() or _Files()
    for path in (Path(named) for named in outputs if named is not None):
        if role in files.reserved.get(path, ()):
            continue
        use, identity = _Use(path, role), _identity(path)
        folders = [_identity(folder) for folder in Path(os.path.realpath(path)).parents]
        for given in files.inputs.get(identity, ()):
            _require_replaceable(given, use)
        for other in (files.outputs.get(identity), files.folders.get(identity), *map(files.outputs.get, folders)):
            if other:
                raise _named_twice(other, use)
        _require_writable(path)
        files.outputs[identity] = use
        files.folders.update(dict.fromkeys(folders, use))
        files.reserved.setdefault(path, set()).add(role)


def admit(staged: Path, destination: Path) -> None:
    """The last word before `staged` is renamed. It also catches names that only the file system takes as one."""
    files = _current.get() or _Files()
    if _identity(destination) in files.written:
        raise UsageError(f"{destination} is named for two outputs; choose another")
    if destination not in files.reserved:
        reserve(Role.OTHER, destination)
    _require_writable(destination)
    # The file that is replaced gives up its inode, which a new file or folder may get.
    if (use := files.outputs.pop(_identity(destination), None)) is not None:
        files.outputs[_identity(staged)] = use
    files.written.add(_identity(staged))


def _identity(path: Path) -> Identity:
    """The same for all links to a file and all spellings of its path, even through a folder that is yet to be made."""
    real = os.path.realpath(path)
    try:
        status = Path(real).stat()
    except OSError:
        return os.path.normcase(real)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(real)  # Some shares have no inodes.


def _require_replaceable(given: _Use, output: _Use) -> None:
    if given.role is not output.role:
        alias = "" if given.path.absolute() == output.path.absolute() else f" ({given.path})"
        raise UsageError(
            f"{output.path} is given as {given.role.value}{alias}, and would be overwritten with "
            f"{output.role.value}; choose another output"
        )


def _named_twice(first: _Use, second: _Use) -> UsageError:
    return UsageError(
        f"one path is named for two outputs: {first.path} for {first.role.value}, and {second.path} for "
        f"{second.role.value}; choose another"
    )


def _require_writable(path: Path) -> None:
    exists = os.path.exists  # Path's own raises where it may not look.
    if exists(path) and not path.is_file():
        raise ModelFileError(f"cannot write {path}: it is {'a folder' if path.is_dir() else 'not a regular file'}")
    folder = next(filter(exists, path.absolute().parents), None)
    if folder and not folder.is_dir():
        raise ModelFileError(f"cannot write {path}: {folder} is not a folder")
    if folder and not os.access(folder, os.W_OK):
        raise ModelFileError(f"cannot write {path}: {os.strerror(errno.EACCES)}")
