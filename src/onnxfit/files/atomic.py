"""Nothing is visible at a destination until it is complete."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from onnxfit.errors import ModelFileError
from onnxfit.files import guard

STAGING_PREFIX = ".onnxfit-"
STAGING_LOG = "ONNXFIT_STAGING_LOG"  # Names a file that lists the staging folders, for removal after a crash.
PUBLISHED_LOG = "ONNXFIT_PUBLISHED_LOG"  # Likewise for the files that are in place, for the report of a crash.

_published: ContextVar[list[Path] | None] = ContextVar("published", default=None)


@contextmanager
def recording_published() -> Iterator[list[Path]]:
    """A list that gains each file as it is moved into place."""
    paths: list[Path] = []
    token = _published.set(paths)
    try:
        yield paths
    finally:
        _published.reset(token)


def logged_paths(log: Path) -> list[Path]:
    try:
        return [Path(os.fsdecode(name)) for name in log.read_bytes().split(b"\0") if name]
    except OSError:
        return []


def _log(variable: str, path: Path) -> None:
    if variable in os.environ:
        with suppress(OSError), Path(os.environ[variable]).open("ab") as log:
            log.write(os.fsencode(path) + b"\0")


@contextmanager
def writing(what: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelFileError(f"cannot write {what}: {error.strerror}") from error


@contextmanager
def staging_folder(destination: Path | None) -> Iterator[Path]:
    """A folder from which a rename to `destination` is atomic. It is removed afterwards."""
    with writing(destination or "a temporary file"):
        if destination and destination.is_dir():
            raise ModelFileError(f"cannot write {destination}: it is a folder")
        if destination:
            destination.parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=destination and destination.parent)).absolute()
    try:
        _log(STAGING_LOG, folder)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def publish_file(staged: Path, destination: Path) -> None:
    guard.admit(staged, destination)
    with writing(destination):
        with staged.open("r+b") as file:
            os.fsync(file.fileno())
        staged.replace(destination)
    _log(PUBLISHED_LOG, destination)
    if (paths := _published.get()) is not None:
        paths.append(destination)


def write_atomically(path: Path, data: bytes) -> None:
    with staging_folder(path) as folder:
        with writing(path):
            (folder / path.name).write_bytes(data)
        publish_file(folder / path.name, path)
