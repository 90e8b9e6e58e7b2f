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
from onnxfit.runtimes.installs import RuntimeState, package_name, runtime_state
from onnxfit.targets.names import resolve_target
from onnxfit.version import VERSION

TEGRA_RELEASE = Path("/etc/nv_tegra_release")
_PACKAGES = re.compile(r"onnx|numpy|protobuf|ml-dtypes|torch|tensorrt(-rtx)?(-cu\d+)?")


@dataclass(frozen=True)
class Problem:
    message: str
    commands: list[str]


@dataclass(frozen=True)
class DoctorResult(Document):
    """`differences` maps a fact to its value here and on the other machine."""

    ok: bool
    facts: dict[str, str]
    problems: list[Problem]
    differences: dict[str, list[str | None]] | None = field(default=None)


def survey() -> tuple[dict[str, str], list[Problem]]:
    runtime, gpu, jetson = runtime_state(), _gpu(), _jetson()
    facts = {
        "onnxfit": VERSION,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
    }
    facts |= _packages() | _runtime_facts(runtime) | (gpu or {"GPU": "none found"}) | jetson
    return facts, _problems(runtime, has_gpu=bool(gpu or jetson))


def differences(here: dict[str, str], there: dict[str, str]) -> dict[str, list[str | None]]:
    return {key: [here.get(key), there.get(key)] for key in here | there if here.get(key) != there.get(key)}


def _packages() -> dict[str, str]:
    named = {package_name(d): d for d in metadata.distributions()}
    found = {name: named[name].version for name in sorted(named) if _PACKAGES.fullmatch(name)}
    return found if any(name.startswith("tensorrt") for name in found) else found | {"tensorrt": "not installed"}


def _runtime_facts(runtime: RuntimeState) -> dict[str, str]:
    facts = {
        install.name: install.version + ("" if install.intact else " (its files are overwritten or gone)")
        for install in runtime.installs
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


def _problems(runtime: RuntimeState, has_gpu: bool) -> list[Problem]:
    names = [install.name for install in runtime.installs]
    wanted = "onnxruntime-gpu" if has_gpu and "onnxruntime-gpu" in names else "onnxruntime"
    # Removing one distribution deletes files that the other needs, so all go before one comes back.
    reinstall = [f"python -m pip uninstall -y {' '.join(names)}"] if names else []
    reinstall.append(f"python -m pip install {wanted}")
    if len(names) > 1:
        winners = [install.name for install in runtime.installs if install.intact]
        won = f"the files of {winners[0]} won" if winners else "none of them is whole"
        return [Problem(f"{' and '.join(names)} share one folder and overwrite each other; {won}", reinstall)]
    if runtime.version is None:
        state = f"is broken ({runtime.failure})" if names else "is not installed"
        return [Problem(f"ONNX Runtime {state}, so nothing can be verified", reinstall)]
    if runtime.providers.get("CUDAExecutionProvider") is False:
        cause = (
            "its CUDA or cuDNN libraries are missing or of another version" if has_gpu else "there is no GPU or driver"
        )
        commands = ['python -m pip install "onnxruntime-gpu[cuda,cudnn]"'] if has_gpu else reinstall
        return [
            Problem(
                f"CUDAExecutionProvider is listed and does not start, so programs fall back to the CPU: {cause}",
                commands,
            )
        ]
    return []


def read_facts(path: Path) -> dict[str, str]:
    try:
        return {str(key): str(value) for key, value in json.loads(path.read_bytes())["facts"].items()}
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(f"{path} is not the output of `onnxfit doctor --json`") from error
