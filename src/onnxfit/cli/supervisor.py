"""Runs a command in a second process, so that a native library that aborts still ends in a message and no litter.

It imports next to nothing, since every command waits for it.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from onnxfit.cli.streams import INTERRUPTED, about_written, shield_streams
from onnxfit.files.atomic import PUBLISHED_LOG, STAGING_LOG, STAGING_PREFIX, logged_paths
from onnxfit.runtimes.children import without_telemetry
from onnxfit.version import SCHEMA_VERSION

_WITH_RUNTIMES = "adapt build bundle check compare detect edit eval export fix run simplify"
_GRACE_SECONDS = 2  # A native call does not return to Python for an interrupt.
_WORKER = "import sys; sys.path[:] = {}; from onnxfit.cli.main import main; main({})"


def main() -> None:
    arguments = sys.argv[1:]
    is_plain = not _may_load_a_runtime(arguments)
    try:
        ledger = None if is_plain else tempfile.TemporaryDirectory(prefix="onnxfit-", ignore_cleanup_errors=True)
    except OSError:
        ledger = None  # The command itself will say that it cannot write.
    if ledger is None:
        from onnxfit.cli.main import main as run_here

        return run_here()
    shield_streams()
    with ledger as folder:
        status = _supervise(arguments, Path(folder))
    sys.exit(status)


def _may_load_a_runtime(arguments: list[str]) -> bool:
    if (
        not arguments
        or {"-h", "--help"} & set(arguments)
        or (arguments[0] == "simplify" and "--no-verify" in arguments)
    ):
        return False
    return arguments[0] in _WITH_RUNTIMES.split()


def _supervise(arguments: list[str], ledger: Path) -> int:
    staging, published = ledger / "staging", ledger / "published"
    logs = {STAGING_LOG: str(staging), PUBLISHED_LOG: str(published)}
    stops: list[float] = []
    command = [sys.executable, "-c", _WORKER.format(ascii(sys.path), os.getpid()), *arguments]
    with subprocess.Popen(command, env=without_telemetry() | logs, close_fds=False) as worker:

        def stop(*_: object) -> None:
            stops.append(time.monotonic())
            if os.name == "posix":  # On Windows that would kill it outright, and Ctrl-C reaches it anyway.
                worker.terminate()

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop)
        while worker.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                worker.wait(0.02)
            if stops and time.monotonic() - stops[0] > _GRACE_SECONDS:
                worker.kill()
    for folder in logged_paths(staging):
        if folder.name.startswith(STAGING_PREFIX):
            shutil.rmtree(folder, ignore_errors=True)
    if worker.returncode in (0, 1, 2, INTERRUPTED):
        return worker.returncode
    return INTERRUPTED if stops else _report_crash(worker.returncode, "--json" in arguments, logged_paths(published))


def _report_crash(status: int, as_json: bool, written: list[Path]) -> int:
    names = {-member.value: member.name for member in signal.Signals}
    cause = names.get(status, f"status {status}")
    message = f"a native library aborted the process ({cause}); no file was left half written"
    if cause == "SIGKILL":
        message = "the process was killed, probably for want of memory; no file was left half written"
    message += (
        f". {about_written(written)}" if written else ". If that was during verification, --no-verify leaves it out"
    )
    if as_json:
        print(json.dumps({"schema_version": SCHEMA_VERSION, "ok": False, "error": message}, indent=2))
    print(f"error: {message}", file=sys.stderr)
    return 2
