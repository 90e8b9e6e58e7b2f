"""Optional packages, and the command that installs a missing one."""

import importlib
import re
from contextlib import suppress
from types import ModuleType

from onnxfit.errors import UsageError
from onnxfit.interpreters import Interpreter


def install_command(extra: str) -> str:
    """For the extra's own packages. Installing onnxfit again would put onnxruntime over another build of it."""
    from importlib import metadata

    with suppress(metadata.PackageNotFoundError):
        rows = (row.partition(";") for row in metadata.requires("onnxfit") or ())
        if wanted := [name.strip() for name, _, marker in rows if re.search(rf"extra == .{extra}.$", marker)]:
            return Interpreter.running().install(*wanted)
    return f'pip install ".[{extra}]" in a checkout of onnxfit'


def optional(module: str, extra: str | None = None) -> ModuleType:
    """Import a module that comes with one of onnxfit's extras, or else with the package of its own name."""
    package = module.split(".")[0]
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        is_absent = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")
        state = "is not installed" if is_absent else f"does not import ({error})"
        source = f"it comes with onnxfit[{extra}]. " if extra else ""
        command = install_command(extra) if extra else Interpreter.running().install(package)
        raise UsageError(f"{package} {state}; {source}Run: {command}") from error
