from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

from onnxfit.report.terminal.lines import say
from onnxfit.text import counted

if TYPE_CHECKING:
    from onnxfit.pipeline.detect import DetectResult, Skipped


def show_detect(result: DetectResult, folder: str) -> None:
    say(result.recognised, lead="Recognised ")
    for warning in result.warnings:
        say(warning, lead="warning ", colour="yellow")
    names = Counter(picture.path.name for picture in result.pictures)
    for picture in result.pictures:
        name = picture.path.name if names[picture.path.name] == 1 else picture.path
        say(f"{name}: {_listed(Counter(detection.name for detection in picture.detections))}")
    for video in result.videos:
        say(f"{video.path.name}: {_listed(video.counts)} in {counted(video.frames, 'frame')}")
    for skipped in result.skipped:
        say(_described(skipped), lead="skipped ", colour="red")
    if result.written:
        say(f"{counted(len(result.written), 'file')} in {folder}", lead="Wrote ", colour="green")


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "nothing"


def _described(skipped: Skipped) -> str:
    if skipped.frames is None:
        return skipped.reason
    first, last = skipped.frames
    return f"{skipped.path}, {f'frame {first}' if first == last else f'frames {first} to {last}'}: {skipped.reason}"
