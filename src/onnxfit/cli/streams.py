"""Standard output and error that never raise: a closed pipe or a full disk cannot change what a command does."""

import errno
import io
import os
import sys
import time
from collections.abc import Sequence
from typing import Any

_MOST_NAMED = 5

INTERRUPTED = 130


class Sink(io.RawIOBase):
    """Passes bytes on until that fails. Then it keeps the error, and drops the rest."""

    def __init__(self, stream: io.TextIOWrapper) -> None:
        self.error: OSError | None = None
        self._stream = stream  # It would close its file if it were collected.
        self._raw: Any = getattr(stream.buffer, "raw", stream.buffer)

    @property
    def is_cut_short(self) -> bool:
        """A reader that closes its pipe has had all that it wanted. Windows reports that as EINVAL."""
        return self.error is not None and self.error.errno not in (errno.EPIPE, errno.EINVAL)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stream.fileno()

    def isatty(self) -> bool:
        return self._stream.isatty()

    def write(self, data: Any) -> int:
        while self.error is None:
            try:
                if (count := self._raw.write(data)) is not None:
                    return int(count)
                time.sleep(0.01)  # A pipe that does not block is full.
            except OSError as error:
                self.error = error
        return len(data)


def shield_streams() -> Sink | None:
    """Returns what lies under standard output."""
    _fill_closed_descriptors()
    sinks = {}
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name) or open(os.devnull, "w", encoding="utf-8")  # noqa: PTH123, SIM115
        if isinstance(stream, io.TextIOWrapper):
            sinks[name] = Sink(stream)
            # Names in a model can hold anything.
            stream = io.TextIOWrapper(
                io.BufferedWriter(sinks[name]), stream.encoding, "backslashreplace", line_buffering=True
            )
        setattr(sys, name, stream)
    return sinks.get("stdout")


def _fill_closed_descriptors() -> None:
    """Otherwise the next file to be opened becomes standard output, and a library's log goes into a model."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def about_written(paths: Sequence[object]) -> str:
    """The sentence that ends the report of a fault."""
    if not paths:
        return "Nothing was written"
    more = f" and {len(paths) - _MOST_NAMED:,} more" if len(paths) > _MOST_NAMED else ""
    return f"Written in full: {', '.join(map(str, paths[:_MOST_NAMED]))}{more}"
