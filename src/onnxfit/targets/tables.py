"""The data files, and the version numbers in them."""

from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import tomli

DATA = Path(__file__).parent / "data"
Version: TypeAlias = tuple[int, ...]


@cache
def table(name: str = "releases") -> dict[str, Any]:
    return tomli.loads((DATA / f"{name}.toml").read_text(encoding="utf-8"))


def parse_version(text: str) -> Version:
    """Of one length however many parts were written, so that 8.2 equals 8.2.0."""
    return (*map(int, text.split(".")), 0, 0, 0)[:4]


def is_in_series(version: str, series: str) -> bool:
    """32.7.1 is in the series 32, 32.7 and 32.7.1."""
    length = series.count(".") + 1
    return parse_version(version)[:length] == parse_version(series)[:length]


def nearest_version(asked: str, known: Collection[str]) -> str | None:
    """Never outside the closest series that is known: its last at or below `asked`, or else its first."""
    parts = asked.split(".")
    for length in range(len(parts), 0, -1):
        if series := sorted((v for v in known if is_in_series(v, ".".join(parts[:length]))), key=parse_version):
            below = [version for version in series if parse_version(version) <= parse_version(asked)]
            is_older_than_all = length < len(parts) and not below and series[0] == min(known, key=parse_version)
            return None if is_older_than_all else (below or series[:1])[-1]
    return None
