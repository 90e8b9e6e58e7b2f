"""Which ONNX Runtime distributions are installed, and whose files are really in the folder that they share."""

import base64
import hashlib
import json
import subprocess
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from onnx import parser

from onnxfit.runtimes.base import one_line
from onnxfit.runtimes.children import script_command

_PROBE = Path(__file__).with_name("provider_probe.py")
_TINY_MODEL = '<ir_version: 7, opset_import: ["": 13]> probe (float[2] x) => (float[2] y) { y = Relu(x) }'


@dataclass(frozen=True)
class Install:
    name: str
    version: str
    intact: bool  # Its native library is the one on disk.


@dataclass
class RuntimeState:
    installs: list[Install]
    version: str | None = None  # Of the module that really imports.
    providers: dict[str, bool] = field(default_factory=dict)  # Whether each really starts.
    failure: str | None = None


def runtime_state() -> RuntimeState:
    state = RuntimeState(installs())
    model = parser.parse_model(_TINY_MODEL).SerializeToString()
    try:
        done = subprocess.run(script_command(_PROBE), input=model, capture_output=True, timeout=120)
    except subprocess.TimeoutExpired:
        state.failure = "starting its providers took over two minutes"
        return state
    for facts in (json.loads(line) for line in done.stdout.splitlines() if line.startswith(b'{"')):
        if "version" in facts:
            state.version, state.providers = facts["version"], dict.fromkeys(facts["providers"], False)
        else:
            state.providers[facts["provider"]] = facts["started"]
    if done.returncode:
        last_line = (done.stderr.decode(errors="replace").strip().splitlines() or [f"status {done.returncode}"])[-1]
        state.failure = one_line(last_line)
    return state


def package_name(distribution: metadata.Distribution) -> str:
    return (distribution.name or "").lower().replace("_", "-")


def installs() -> list[Install]:
    found: dict[str, Install] = {}
    for distribution in metadata.distributions():
        name = package_name(distribution)
        # `files` leaves out what is missing on some Pythons, and a missing file is what matters here.
        record = (distribution.read_text("RECORD") or "") if name.startswith(("onnxruntime", "ort-")) else ""
        rows = [line.split(",") for line in record.splitlines()]
        native = [row for row in rows if row[0].startswith("onnxruntime/capi/onnxruntime_pybind11_state")]
        if native:
            intact = all(_matches(Path(str(distribution.locate_file(row[0]))), row[1]) for row in native)
            found.setdefault(name, Install(name, distribution.version, intact))
    return sorted(found.values(), key=lambda install: install.name)


def _matches(path: Path, recorded: str) -> bool:
    algorithm, _, digest = recorded.partition("=")
    try:
        found = hashlib.new(algorithm, path.read_bytes()).digest()
        return base64.urlsafe_b64encode(found).rstrip(b"=").decode() == digest
    except (OSError, ValueError):
        return False
