"""The conditions of forms that data cannot state. Each is true of a node that is accepted."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable

from onnxfit.graph.node import Node

PREDICATES: dict[str, Callable[[Node], bool]] = {}


def predicate(function: Callable[[Node], bool]) -> Callable[[Node], bool]:
    assert function.__name__ not in PREDICATES and inspect.getdoc(function), function
    PREDICATES[function.__name__] = function
    return function


for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
