"""What the launch commands of several consumers share."""

import shlex
from collections.abc import Callable

from onnxfit.consumers.consumer import Fitted, Request
from onnxfit.deploy.settings import BuildSettings
from onnxfit.errors import UsageError
from onnxfit.targets.releases import Target
from onnxfit.verify.stand_ins import plugin_nodes

ENGINE_FILE = "model.engine"  # A bundle's script leaves its engine under this name too.
ENGINE_FLAGS = frozenset({"--batch-size", "--plugins", "--workspace"})  # For a consumer whose build can be steered.


def for_each_release(settings: list[BuildSettings], commands: Callable[[BuildSettings], list[str]]) -> list[str]:
    """Where the commands differ between releases, each set stands under a comment that names them."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for each in settings:
        groups.setdefault(tuple(commands(each)), []).append(_title(each.release))
    if len(groups) == 1:
        return list(*groups)
    return [line for lines, titles in groups.items() for line in (f"# On {', '.join(titles)}:", *lines)]


def with_plugins(command: str, request: Request) -> str:
    """For a program that loads an engine, and has to know its plugins for that."""
    libraries = request.options.engine.plugin_libraries
    for library in libraries:
        if set(library) & set(" :"):
            raise UsageError(f"LD_PRELOAD cannot hold '{library}', since it splits at spaces and colons; move the file")
    return f"LD_PRELOAD={shlex.quote(':'.join(libraries))} {command}" if libraries else command


def notes_on_plugins(request: Request, fitted: Fitted) -> list[str]:
    own = sorted({node.op_type for node in plugin_nodes(fitted.source.load())} - request.target.plugins)
    if not own or not fitted.settings or request.options.engine.plugin_libraries:
        return []
    return [f"the commands load no library for {', '.join(own)}; give its path on the board with --plugins"]


def notes_on_rtx(request: Request, program: str) -> list[str]:
    note = (
        f"{program} is built on classic TensorRT, which loads no engine of TensorRT-RTX; name the release that it has"
    )
    return [note] if request.target.is_rtx else []


def _title(release: Target) -> str:
    return f"JetPack {release.jetpack.version} ({release.title})" if release.jetpack else release.title
