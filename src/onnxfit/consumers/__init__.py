"""The programs that load a model, one file for each. Every `Consumer` in this folder is found on import.

Each is read from its source or its documents. None of this was run in the program itself.
"""

from collections.abc import Mapping
from functools import cache

from onnxfit.consumers.consumer import Consumer, Emulator
from onnxfit.discovery import discover
from onnxfit.errors import UsageError


@cache
def consumers() -> dict[str, Consumer]:
    return discover(__name__, Consumer)


def emulators() -> dict[str, Emulator]:
    return {name: consumer for name, consumer in consumers().items() if isinstance(consumer, Emulator)}


def consumer_named(name: str) -> Consumer:
    if name.lower() not in consumers():
        raise UsageError(f"there is no consumer '{name}'; there are {', '.join(consumers())}")
    return consumers()[name.lower()]


def emulator_named(name: str) -> Emulator:
    if name.lower() not in emulators():
        raise UsageError(f"--as takes only {' or '.join(emulators())}")
    return emulators()[name.lower()]


def require_own_flags(consumer: Consumer, given: Mapping[str, object]) -> None:
    """`given` has the values of the flags that only some consumers take."""
    for flag, value in given.items():
        if value and flag not in consumer.special_flags:
            takers = [name for name, other in consumers().items() if flag in other.special_flags]
            raise UsageError(f"{flag} goes with {' and '.join(takers)}")
