"""One file for each task that `eval` scores. Every `Task` in this folder is found on import."""

from functools import cache

from onnxfit.discovery import discover
from onnxfit.vision.task import Task


@cache
def tasks() -> dict[str, Task]:
    return discover(__name__, Task)
