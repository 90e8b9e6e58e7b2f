"""Which ONNX Runtime distributions are installed, and how they get in each other's way."""

import base64
import hashlib
import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from onnxfit.interpreters import Interpreter

PLAIN, GPU = "onnxruntime", "onnxruntime-gpu"
_RECORDS = re.compile(r"(onnxruntime|ort_).*\.dist-info", re.IGNORECASE)


@dataclass(frozen=True)
class Problem:
    message: str
    commands: list[str]


@dataclass(frozen=True)
class Install:
    name: str
    version: str
    folder: Path
    native: dict[str, str]  # Its native libraries, with their recorded hashes.
    requirement: str  # What brings this very build back.

    @property
    def is_intact(self) -> bool:
        return all(_matches(self.folder / file, recorded) for file, recorded in self.native.items())


def package_name(distribution: metadata.Distribution) -> str:
    return (distribution.name or "").lower().replace("_", "-")


def installs(interpreter: Interpreter) -> list[Install]:
    """In the order of the search path. It reads no other package's metadata, since every command waits for it."""
    found = []
    for folder in dict.fromkeys(Path(os.path.realpath(entry)) for entry in interpreter.path):
        with suppress(OSError, ValueError):
            records = sorted(entry for entry in folder.iterdir() if _RECORDS.fullmatch(entry.name))
            found += [_install(metadata.Distribution.at(record), folder) for record in records]
    return [install for install in found if install.native]


def imported(found: list[Install]) -> list[Install]:
    """Those in the folder that `import onnxruntime` finds."""
    return [install for install in found if install.folder == found[0].folder]


def clash(found: list[Install], interpreter: Interpreter) -> Problem | None:
    first = imported(found)
    if len(first) > 1:
        winners = [install.name for install in first if install.is_intact]
        won = f"the files of {winners[0]} won" if winners else "none of them is whole"
        names = " and ".join(install.name for install in first)
        return reinstalling(f"{names} share one folder and overwrite each other; {won}", first, interpreter)
    hidden = next((install for install in found if install.name != PLAIN), None)
    if hidden and first[0].name == PLAIN and not interpreter.is_isolated:
        message = f"{PLAIN} in {first[0].folder} hides {hidden.name} in {hidden.folder}"
        return Problem(message, [interpreter.uninstall(PLAIN)])
    return None


def reinstalling(message: str, present: list[Install], interpreter: Interpreter) -> Problem:
    """Removing one distribution deletes files that the other needs, so all go before the user's own comes back."""
    kept = max(present, key=lambda install: install.name != PLAIN, default=None)
    commands = [interpreter.uninstall(*dict.fromkeys(install.name for install in present))] if present else []
    if kept and kept.name != PLAIN and "://" not in kept.requirement:
        message += f". If {kept.name} came from another index, as on a Jetson, name that index when you install it"
    return Problem(message, [*commands, interpreter.install(kept.requirement if kept else PLAIN)])


def _install(distribution: metadata.Distribution, folder: Path) -> Install:
    # `files` leaves out what is missing on some Pythons, and a missing file is what matters here.
    rows = (line.split(",") for line in (distribution.read_text("RECORD") or "").splitlines())
    native = {row[0]: row[1] for row in rows if row[0].startswith("onnxruntime/capi/onnxruntime_pybind11") and row[1:]}
    name, url = package_name(distribution), json.loads(distribution.read_text("direct_url.json") or "{}").get("url", "")
    requirement = url if url.endswith(".whl") else f"{name}=={distribution.version}"
    return Install(name, distribution.version, folder, native, requirement)


def _matches(path: Path, recorded: str) -> bool:
    algorithm, _, digest = recorded.partition("=")
    try:
        found = hashlib.new(algorithm, path.read_bytes()).digest()
    except (OSError, ValueError):
        return False
    return base64.urlsafe_b64encode(found).rstrip(b"=").decode() == digest
