"""The files that `detect` writes."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from onnxfit.data.video import is_video
from onnxfit.documents import plain
from onnxfit.files.atomic import publish_file, staging_folder, writing
from onnxfit.version import SCHEMA_VERSION
from onnxfit.vision.results import Picture


class Destination(NamedTuple):
    drawing: Path | None = None
    text: Path | None = None

    def of_frame(self, number: int) -> "Destination":
        """A frame has a text file of its own, named as Ultralytics names it."""
        return Destination(None, self.text and self.text.with_stem(f"{self.text.stem}_{number}"))


@dataclass(frozen=True, kw_only=True)
class Saving:
    """With a folder: a drawing of each picture and video, and what else is asked for."""

    folder: Path | None
    text: bool
    confidence: bool
    json: bool

    @property
    def summary(self) -> Path | None:
        return self.folder / "detections.json" if self.folder and self.json else None

    def destinations(self, files: Mapping[Path, Path]) -> dict[Path, Destination]:
        """They lie as the files do. A file keeps its suffix where the stem would clash."""
        if self.folder is None:
            return dict.fromkeys(files, Destination())
        taken = Counter(path for below in files.values() for path in {below.with_suffix(""), below})
        videos = {below.with_suffix("") for file, below in files.items() if is_video(file)}
        taken.update(videos & {_without_a_number(path) for path in taken})  # Its frames' text would clash.
        found = {}
        for file, below in files.items():
            stem = below.with_suffix("") if taken[below.with_suffix("")] == 1 else below
            drawing = self.folder / f"{stem}{'.mp4' if is_video(file) else '.jpg'}"
            found[file] = Destination(drawing, self.folder / "labels" / f"{stem}.txt" if self.text else None)
        return found

    @contextmanager
    def summarising(self, files: Mapping[Path, Path]) -> Iterator[Callable[[Picture], None]]:
        """Takes one picture at a time, so that a long video needs no memory."""
        if self.summary is None:
            yield lambda picture: None
            return
        with staging_folder(self.summary) as folder:
            with writing(self.summary), (folder / self.summary.name).open("w", encoding="ascii") as stream:
                stream.write(f'{{"schema_version": {SCHEMA_VERSION}, "pictures": [')
                start = stream.tell()

                def add(picture: Picture) -> None:
                    entry = plain(replace(picture, path=files[picture.path]))
                    stream.write(f"{'' if stream.tell() == start else ','}\n{json.dumps(entry)}")

                yield add
                stream.write("\n]}\n")
            publish_file(folder / self.summary.name, self.summary)


def _without_a_number(stem: Path) -> Path | None:
    start, _, number = stem.name.rpartition("_")
    return stem.parent / start if number.isdecimal() else None
