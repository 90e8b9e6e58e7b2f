"""Asks an interpreter, in a process of its own, what it is and which providers it starts."""

import json
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx import parser

from onnxfit.errors import UsageError
from onnxfit.interpreters import Interpreter
from onnxfit.runtimes.base import one_line
from onnxfit.runtimes.children import WITHOUT_CURRENT_FOLDER, script_command, without_telemetry

_PROBE = Path(__file__).with_name("provider_probe.py")
_TINY_MODEL = '<ir_version: 7, opset_import: ["": 13]> probe (float[2] x) => (float[2] y) { y = Relu(x) }'
_DESCRIBE = WITHOUT_CURRENT_FOLDER + (
    "import json, platform; "
    "print('\\n' + json.dumps(dict(version=platform.python_version(), prefix=sys.prefix, path=sys.path)))"
)
_SECONDS = 120


@dataclass
class RuntimeState:
    version: str | None = None  # Of the module that really imports.
    providers: dict[str, bool] = field(default_factory=dict)  # Whether each really starts.
    preloaded: bool = False  # Whether `preload_dlls()` was called, which exists from 1.21 on.
    failure: str | None = None


def interpreter_at(given: Path) -> Interpreter:
    """From a program, its name, or an environment's folder. Links stay, since a venv's leads out of it."""
    inside = [given / name for name in ("bin/python", "Scripts/python.exe", "python.exe")] if given.is_dir() else []
    program = next(filter(None, (shutil.which(str(path)) for path in [*inside, given, given.absolute()])), None)
    if program is None:
        raise UsageError(f"{given} is no program and no environment; give one such as .venv/bin/python")
    executable = str(Path(program).absolute())
    try:
        command = [executable, "-c", _DESCRIBE]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, check=True)
        return Interpreter(executable=executable, **_reports(done.stdout)[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError, TypeError) as error:
        raise UsageError(f"{given} does not answer as a Python interpreter") from error


def runtime_state(interpreter: Interpreter, preload: bool) -> RuntimeState:
    state, model = RuntimeState(), parser.parse_model(_TINY_MODEL).SerializeToString()
    command = [*script_command(_PROBE, interpreter.executable), "preload" if preload else "plain"]
    try:
        done = subprocess.run(command, input=model, capture_output=True, timeout=_SECONDS, env=without_telemetry())
    except subprocess.TimeoutExpired:
        return RuntimeState(failure="starting its providers took over two minutes")
    for facts in _reports(done.stdout):
        if "version" in facts:
            state.version, state.providers = facts["version"], dict.fromkeys(facts["providers"], False)
        elif "provider" in facts:
            state.providers[facts["provider"]] = facts["started"]
        state.preloaded = facts.get("preloaded", state.preloaded)
    if done.returncode:
        last_line = (done.stderr.decode(errors="replace").strip().splitlines() or [f"status {done.returncode}"])[-1]
        state.failure = one_line(last_line)
    return state


def _reports(output: bytes) -> list[dict[str, Any]]:
    return [json.loads(line) for line in output.splitlines() if line.startswith(b'{"')]
