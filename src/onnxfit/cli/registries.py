"""The names of heads and consumers. They are loaded only when shown, so that `onnxfit --help` does not wait."""

from collections.abc import Callable
from typing import Any

import click


class NamesOption(click.Option):
    """Its help has `{}` where the names go."""

    def __init__(self, *arguments: Any, names: Callable[[], list[str]], **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._names = names

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        record = super().get_help_record(ctx)
        return record and (record[0], record[1].replace("{}", ", ".join(self._names())))


def head_names() -> list[str]:
    from onnxfit.vision.heads import heads

    return list(heads())


def consumer_names() -> list[str]:
    from onnxfit.consumers import consumers

    return list(consumers())


def emulator_names() -> list[str]:
    from onnxfit.consumers import emulators

    return list(emulators())
