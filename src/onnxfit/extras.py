"""Optional packages, and the command that installs a missing one."""

import importlib
import json
from contextlib import suppress
from types import ModuleType

from onnxfit.errors import UsageError


def install_command(extra: str) -> str:
    """From where this copy came. By name alone, pip could fetch a stranger's package."""
    from importlib import metadata

    with suppress(metadata.PackageNotFoundError, ValueError, KeyError):
        origin = json.loads(metadata.distribution("onnxfit").read_text("direct_url.json") or "")
        url = f"{origin['vcs_info']['vcs']}+{origin['url']}" if "vcs_info" in origin else origin["url"]
        editable = "-e " if origin.get("dir_info", {}).get("editable") else ""
        return f'pip install {editable}"onnxfit[{extra}] @ {url}"'
    return f'pip install ".[{extra}]" in a checkout of onnxfit'


def optional(module: str, extra: str | None = None) -> ModuleType:
    """Import a module that comes with one of onnxfit's extras, or else with the package of its own name."""
    package = module.split(".")[0]
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        is_absent = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")
        state = "is not installed" if is_absent else f"does not import ({error})"
        command = install_command(extra) if extra else f"pip install {package}"
        raise UsageError(f"{package} {state}; run: {command}") from error
