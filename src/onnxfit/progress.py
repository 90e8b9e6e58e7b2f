"""How long steps say where they are."""

from collections.abc import Callable
from typing import TypeAlias

from typing_extensions import Self

Progress: TypeAlias = Callable[[str], None]


def quiet(step: str) -> None:
    """The progress callback that shows nothing."""


class Step(str):
    """The name of a step that knows what share of the work is done."""

    share: float

    def __new__(cls, text: str, share: float) -> Self:
        step = super().__new__(cls, text)
        step.share = share
        return step
