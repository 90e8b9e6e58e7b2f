"""What this machine has, and what is wrong with it."""

import json
import platform
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from onnxfit.documents import Document
from onnxfit.errors import UsageError
from onnxfit.interpreters import Interpreter
from onnxfit.runtimes.installs import (
    GPU,
    PLAIN,
    Install,
    Problem,
    clash,
    imported,
    installs,
    package_name,
    reinstalling,
)
from onnxfit.runtimes.probing import RuntimeState, runtime_state
from onnxfit.targets.names import resolve_target
from onnxfit.version import VERSION

TEGRA_RELEASE = Path("/etc/nv_tegra_release")
_CUDA = "CUDAExecutionProvider"
_PACKAGES = re.compile(r"onnx|numpy|protobuf|ml-dtypes|torch|tensorrt(-rtx)?(-cu\d+)?")


@dataclass(frozen=True)
class DoctorResult(Document):
    """`differences` maps a fact to its value here and on the other machine."""

    ok: bool
    facts: dict[str, str]
    problems: list[Problem]
    differences: dict[str, list[str | None]] | None = field(default=None)


def survey(other: Interpreter | None = None) -> tuple[dict[str, str], list[Problem]]:
    """Of the environment that onnxfit runs in, or of another one."""
    interpreter = other or Interpreter.running()
    found, runtime, gpu, jetson = installs(interpreter), runtime_state(interpreter, preload=True), _gpu(), _jetson()
    facts = {
        "onnxfit": VERSION,
        "python": interpreter.version,
        "system": f"{platform.system()} {platform.machine()}",
    }
    if other:
        facts["environment"] = other.prefix
    elif interpreter.is_isolated:
        facts["environment"] = "onnxfit's own; --python PATH examines the one that your program runs in"
    facts |= _packages(interpreter) | _runtime_facts(found, runtime)
    if runtime.preloaded and runtime.providers[_CUDA] and not runtime_state(interpreter, False).providers.get(_CUDA):
        facts["preload_dlls"] = "needed: a program gets the GPU only after it calls onnxruntime.preload_dlls()"
    facts |= (gpu or {"GPU": "none found"}) | jetson
    problem = clash(found, interpreter) or _problem(imported(found), runtime, interpreter, bool(gpu), bool(jetson))
    return facts, [problem] if problem else []


def differences(here: dict[str, str], there: dict[str, str]) -> dict[str, list[str | None]]:
    return {key: [here.get(key), there.get(key)] for key in here | there if here.get(key) != there.get(key)}


def _packages(interpreter: Interpreter) -> dict[str, str]:
    named = {package_name(d): d for d in reversed([*metadata.distributions(path=interpreter.path)])}  # The first wins.
    found = {name: named[name].version for name in sorted(named) if _PACKAGES.fullmatch(name)}
    return found if any(name.startswith("tensorrt") for name in found) else found | {"tensorrt": "not installed"}


def _runtime_facts(found: list[Install], runtime: RuntimeState) -> dict[str, str]:
    facts = {
        install.name: install.version + ("" if install.is_intact else " (its files are overwritten or gone)")
        for install in imported(found)
    }
    facts["import onnxruntime"] = runtime.version or "fails"
    return facts | {
        provider: "starts" if started else "does not start" for provider, started in runtime.providers.items()
    }


def _gpu() -> dict[str, str]:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError):
        rows = [
            line.rsplit(", ", 1)
            for line in subprocess.run(
                query, capture_output=True, text=True, timeout=20, check=True
            ).stdout.splitlines()
        ]
        if rows:
            return {"GPU": "; ".join(row[0] for row in rows), "driver": rows[0][-1]}
    return {}


def _jetson() -> dict[str, str]:
    try:
        found = re.search(r"R(\d+) \(release\), REVISION: ([\d.]+)", TEGRA_RELEASE.read_text(errors="replace"))
    except OSError:
        return {}
    if found is None:
        return {"L4T": "unreadable"}
    version = f"{found[1]}.{found[2]}"
    try:
        target, note = resolve_target(f"l4t-{version}")
    except UsageError:
        return {"L4T": version, "JetPack": "unknown"}
    return {"L4T": version, "JetPack": f"{note}; use --target {target.argument}"}


def _problem(
    present: list[Install], runtime: RuntimeState, interpreter: Interpreter, has_gpu: bool, is_jetson: bool
) -> Problem | None:
    if runtime.version is None:
        state = f"is broken ({runtime.failure})" if present else "is not installed"
        return reinstalling(f"ONNX Runtime {state}, so nothing can be run or verified with it", present, interpreter)
    if runtime.providers.get(_CUDA) is not False:
        return None
    fallback = f"{_CUDA} is listed and does not start, so programs fall back to the CPU"
    if is_jetson:  # PyPI's builds and CUDA wheels are not for it.
        return Problem(f"{fallback}: this build is not for this JetPack's CUDA and cuDNN. Install one that is", [])
    if not has_gpu:
        removal = [interpreter.uninstall(*(install.name for install in present))] if present else []
        return Problem(f"{fallback}: there is no GPU or driver", [*removal, interpreter.install(PLAIN)])
    return Problem(
        f"{fallback}: its CUDA or cuDNN libraries are missing or of another version. "
        "Install them, and call onnxruntime.preload_dlls() before the first session",
        [interpreter.install(f"{GPU}[cuda,cudnn]>=1.21")],
    )


def read_facts(path: Path) -> dict[str, str]:
    try:
        return {str(key): str(value) for key, value in json.loads(path.read_bytes())["facts"].items()}
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(f"{path} is not the output of `onnxfit doctor --json`") from error
