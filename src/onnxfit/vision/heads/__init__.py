"""One file for each family of heads. Every `Head` in this folder is found on import."""

from functools import cache

from onnxfit.discovery import discover
from onnxfit.vision.head import Head


@cache
def heads() -> dict[str, Head]:
    return discover(__name__, Head)
