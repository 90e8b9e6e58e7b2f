"""Nothing is visible at a destination until it is complete."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from onnxfit.errors import ModelFileError

STAGING_PREFIX = ".onnxfit-"
STAGING_LOG = "ONNXFIT_STAGING_LOG"  # Names a file that lists the staging folders, for removal after a crash.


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
        if STAGING_LOG in os.environ:
            with suppress(OSError), Path(os.environ[STAGING_LOG]).open("ab") as log:
                log.write(os.fsencode(folder) + b"\0")
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def publish_file(staged: Path, destination: Path) -> None:
    if destination.exists() and not destination.is_file():
        raise ModelFileError(f"cannot write {destination}: it is not a regular file")
    with writing(destination):
        with staged.open("r+b") as file:
            os.fsync(file.fileno())
        staged.replace(destination)


def write_atomically(path: Path, data: bytes) -> None:
    with staging_folder(path) as folder:
        with writing(path):
            (folder / path.name).write_bytes(data)
        publish_file(folder / path.name, path)
