"""What the standard library has only from Python 3.11 on."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["StrEnum", "ignoring_warnings"]

if sys.version_info >= (3, 11):
    from enum import StrEnum
else:
    from enum import Enum

    class StrEnum(str, Enum):
        def __str__(self) -> str:
            return self.value


@contextmanager
def ignoring_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
