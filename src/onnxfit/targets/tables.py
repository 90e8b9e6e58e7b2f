"""The data files, and the version numbers in them."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

DATA = Path(__file__).parent / "data"
Version: TypeAlias = tuple[int, ...]


@cache
def table(name: str = "releases") -> dict[str, Any]:
    return tomllib.loads((DATA / f"{name}.toml").read_text(encoding="utf-8"))


def parse_version(text: str) -> Version:
    """Of one length however many parts were written, so that 8.2 equals 8.2.0."""
    return (*map(int, text.split(".")), 0, 0, 0)[:4]
