"""Video files, one frame at a time, through PyAV."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onnxfit.errors import ModelFileError, UnreadableMedia
from onnxfit.extras import optional
from onnxfit.graph.dtypes import Array
from onnxfit.limits import MOST_PIXELS

_SUFFIXES = frozenset(
    {".avi", ".flv", ".h264", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ts", ".webm", ".wmv"}
)
_USUAL_RATE = Fraction(25)
_TICK = Fraction(1, 1000)  # Of the video that is written.
_ENCODING = {"preset": "veryfast", "tune": "zerolatency", "crf": "20"}  # With no look-ahead, it holds no frames.
_END_SLACK = 1.0  # Seconds by which a container's length may exceed its streams'.


class Frame(NamedTuple):
    number: int  # From 1. Damaged frames count.
    seconds: float
    picture: Array


class Damage(NamedTuple):
    number: int
    reason: str


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not path.name.startswith(".")


def library() -> Any:
    return optional("av", "video")


class VideoReader:
    def __init__(self, container: Any, path: Path) -> None:
        self._path, self._container, self._stream = path, container, container.streams.video[0]
        self._stream.codec_context.options = {"err_detect": "explode"}  # It would paint over a fault without a word.
        self.rate: Fraction = self._stream.average_rate or self._stream.guessed_rate or _USUAL_RATE
        self.seconds = _length(container, self._stream)  # 0 if the file does not say.
        self._packets = 0
        self._ends: dict[int, float] = {}  # How far each stream has come, in seconds.

    def __iter__(self) -> Iterator[Frame | Damage]:
        """Upright, whatever the rotation that a phone recorded."""
        number, seconds, first = 0, 0.0, None
        for item in self._decoded():
            number += 1
            if isinstance(item, str) or item.is_corrupt:
                yield Damage(number, item if isinstance(item, str) else "the decoder marks it as corrupt")
                continue
            if item.width * item.height > MOST_PIXELS:
                raise UnreadableMedia(
                    f"{self._path} has frames of more than {MOST_PIXELS:,} pixels, which is onnxfit's limit"
                )
            seconds = float((number - 1) / self.rate) if item.time is None else item.time
            first = seconds if first is None else first
            seconds -= first
            picture = np.rot90(item.to_ndarray(format="rgb24"), round(item.rotation / 90))
            yield Frame(number, seconds, np.ascontiguousarray(picture))
        if self._is_cut():
            yield Damage(number + 1, f"the file ends at {seconds:.1f} of its {self.seconds:.1f} seconds")

    def _is_cut(self) -> bool:
        """AVI counts frames that a camera dropped. A container that counts none lasts as its longest stream does."""
        stream, container, ends = self._stream, self._container, self._ends
        if stream.frames:
            return self._packets < stream.frames and ends.get(stream.index, 0) < (stream.frames - 0.5) / self.rate
        return bool(max(ends.values(), default=0) + _END_SLACK < (container.duration or 0) / library().time_base)

    def _decoded(self) -> Iterator[Any]:
        """Frames, and in the place of one that cannot be had, the reason."""
        failure = library().FFmpegError
        try:
            for packet in self._container.demux():
                if (tick := packet.dts if packet.pts is None else packet.pts) is not None:
                    end = float((tick + (packet.duration or 1)) * packet.time_base)
                    self._ends[packet.stream.index] = max(end, self._ends.get(packet.stream.index, 0))
                if packet.stream is not self._stream:
                    continue
                self._packets += bool(packet.size)
                try:
                    yield from packet.decode()
                except failure as error:
                    yield str(error.strerror)
        except failure as error:
            yield f"{error.strerror}; the rest of the file cannot be read"


@contextmanager
def open_video(path: Path) -> Iterator[VideoReader]:
    av = library()
    with ExitStack() as stack:
        try:
            # As a file object, so that neither its name nor a playlist in it can make FFmpeg open anything else.
            file = stack.enter_context(path.open("rb"))
            container = stack.enter_context(
                av.open(file, metadata_errors="replace", options={"protocol_whitelist": "none"})
            )
        except (av.FFmpegError, OSError) as error:
            raise UnreadableMedia(f"{path} cannot be read as a video: {error.strerror}") from error
        if not container.streams.video or container.streams.video[0].codec_context is None:
            raise UnreadableMedia(f"{path} holds no video that can be decoded")
        yield VideoReader(container, path)


class VideoWriter:
    """H.264 in MP4, at the size of the first frame and with each frame's own time."""

    def __init__(self, path: Path, rate: Fraction) -> None:
        self._path, self._rate = path, rate
        self._container: Any = None
        self._tick = -1

    def add(self, picture: Array, seconds: float) -> None:
        av = library()
        with self._writing():
            if self._container is None:
                self._container = av.open(f"file:{self._path}", "w", format="mp4")
                self._stream = self._container.add_stream("h264", self._rate, options=_ENCODING)
                self._stream.height, self._stream.width = (side + side % 2 for side in picture.shape[:2])
                self._stream.pix_fmt, self._stream.codec_context.time_base = "yuv420p", _TICK
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            self._tick = max(self._tick + 1, round(seconds / _TICK))
            frame.pts, frame.time_base = self._tick, _TICK
            self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        if self._container is not None:
            with self._writing(), self._container:
                self._container.mux(self._stream.encode())

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (library().FFmpegError, OSError) as error:
            raise ModelFileError(f"cannot write {self._path.name}: {error.strerror}") from error


def _length(container: Any, stream: Any) -> float:
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / library().time_base
