"""Where large tensor data lives: in files, named from the protobuf by short tokens."""

import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from onnxfit.errors import ModelFileError

LARGE_BYTES = 8192
_CHUNK_BYTES = 1 << 18  # Larger ones leave the cache, and the allocator fetches fresh pages for each.


class Span(NamedTuple):
    path: Path | None  # None is the store's own scratch file.
    offset: int
    length: int


class WeightStore:
    """Hands out a token for a run of bytes, to stand in a TensorProto's `raw_data` until it is written."""

    def __init__(self) -> None:
        self.prefix = os.urandom(16)  # No real data starts with this, and no token reaches an output.
        self._spans: list[Span] = []
        self._stamps: dict[Path, tuple[int, ...]] = {}
        self._scratch: IO[bytes] | None = None

    @property
    def files(self) -> list[Path]:
        return list(self._stamps)

    def watch(self, path: Path) -> None:
        if path not in self._stamps:
            self._stamps[path] = _stamp(path.stat())

    def require_unchanged(self) -> None:
        for path in self._stamps:
            self.read(Span(path, 0, 0))

    def refer(self, span: Span) -> bytes:
        if span.path:
            self.watch(span.path)
        self._spans.append(span)
        return self.prefix + (len(self._spans) - 1).to_bytes(4, "little")

    def add(self, data: bytes | memoryview) -> bytes:
        """Move bytes out of memory, so that rewritten weights cost no more than untouched ones."""
        try:
            if self._scratch is None:
                self._scratch = tempfile.TemporaryFile(prefix="onnxfit-")  # noqa: SIM115
                weakref.finalize(self, self._scratch.close)
            offset = self._scratch.seek(0, os.SEEK_END)
            return self.refer(Span(None, offset, self._scratch.write(data)))
        except OSError as error:
            raise ModelFileError(f"cannot write to the temporary folder: {error.strerror}") from error

    @contextmanager
    def temporarily(self) -> Iterator[None]:
        """Gives the room back that is taken meanwhile. A search would otherwise fill the disk with its trials."""
        count, end = len(self._spans), self._scratch.seek(0, os.SEEK_END) if self._scratch else 0
        try:
            yield
        finally:
            del self._spans[count:]
            if self._scratch:
                self._scratch.truncate(end)

    def span(self, raw_data: bytes) -> Span | None:
        if len(raw_data) == len(self.prefix) + 4 and raw_data.startswith(self.prefix):
            return self._spans[int.from_bytes(raw_data[-4:], "little")]
        return None

    def read(self, span: Span) -> bytes:
        if span.path is None:
            assert self._scratch
            self._scratch.seek(span.offset)
            return self._scratch.read(span.length)
        try:
            with span.path.open("rb") as file:
                file.seek(span.offset)
                data = file.read(span.length)
                unchanged = _stamp(os.fstat(file.fileno())) == self._stamps[span.path]
        except OSError as error:
            raise ModelFileError(f"cannot read {span.path}: {error.strerror}") from error
        if not unchanged or len(data) != span.length:
            raise ModelFileError(f"{span.path} changed while onnxfit was working on it")
        return data

    def chunks(self, span: Span) -> Iterator[bytes]:
        for start in range(0, span.length, _CHUNK_BYTES):
            yield self.read(Span(span.path, span.offset + start, min(_CHUNK_BYTES, span.length - start)))


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_size, status.st_mtime_ns, status.st_ino
