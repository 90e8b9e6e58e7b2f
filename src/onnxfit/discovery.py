"""Finds the members of a protocol in a package, so that a new one is a file that no other file names."""

import pkgutil
from importlib import import_module
from typing import Any


def discover(package: str, protocol: type) -> dict[str, Any]:
    """An instance of each subclass in the package that states a `name` of its own, sorted by that name."""
    modules = pkgutil.iter_modules(import_module(package).__path__, f"{package}.")
    members = {
        vars(member)["name"]: member()
        for module in modules
        for member in vars(import_module(module.name)).values()
        if isinstance(member, type) and "name" in vars(member) and protocol in member.__mro__
    }
    return dict(sorted(members.items()))
