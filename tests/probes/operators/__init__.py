"""One maker for each operator. Importing a family registers its makers."""

from importlib import import_module
from pkgutil import iter_modules

from probes.builder import MAKERS

for family in iter_modules(__path__):
    import_module(f"{__name__}.{family.name}")

__all__ = ["MAKERS"]
