"""A Python environment, and the commands that change what it holds."""

import os
import platform
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Interpreter:
    executable: str
    version: str
    prefix: str
    path: list[str]

    @classmethod
    def running(cls) -> "Interpreter":
        return cls(executable=sys.executable, version=platform.python_version(), prefix=sys.prefix, path=sys.path)

    @property
    def is_isolated(self) -> bool:
        """Whether pipx or `uv tool` made it for one program."""
        return any(Path(self.prefix, name).exists() for name in ("pipx_metadata.json", "uv-receipt.toml"))

    def install(self, *arguments: str) -> str:
        return self._pip("install", *arguments)

    def uninstall(self, *names: str) -> str:
        return self._pip("uninstall", *(() if self._is_from_uv else ("-y",)), *names)

    @property
    def _is_from_uv(self) -> bool:
        settings = Path(self.prefix, "pyvenv.cfg")
        return settings.is_file() and b"\nuv = " in settings.read_bytes()

    def _pip(self, verb: str, *arguments: str) -> str:
        """The `pip` on the PATH may be another environment's, and uv's have none."""
        if self._is_from_uv:
            words = ["uv", "pip", verb, "--python", self.executable, *arguments]
        else:
            words = [self.executable, "-m", "pip", verb, *arguments]
        return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
