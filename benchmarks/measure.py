"""Whole-process time and memory, and Markdown tables. Linux only, since it reads the child's own peak."""

import os
import subprocess
import threading
import time
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    status: int
    seconds: float
    peak_mb: float


def measure(command: list[str | Path], timeout: float = 900) -> Cost:
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    watchdog = threading.Timer(timeout, process.kill)
    watchdog.start()
    _, status, usage = os.wait4(process.pid, 0)
    watchdog.cancel()
    process.returncode = os.waitstatus_to_exitcode(status)
    return Cost(process.returncode, time.perf_counter() - start, usage.ru_maxrss / 1024)


def sample_files(model: Path) -> list[Path]:
    """NAME.npz and NAME.2.npz beside NAME.onnx, where they exist."""
    return [path for path in (model.with_suffix(".npz"), model.with_suffix(".2.npz")) if path.exists()]


def markdown(header: list[str], rows: list[list[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
