"""How the processes that load a runtime are started."""

import os
import sys
from pathlib import Path

# Neither the current folder nor the script's may be searched: the script's has a tensorrt.py of its own.
WITHOUT_CURRENT_FOLDER = "import sys; sys.path[:] = filter(None, sys.path); "
_RUN_SCRIPT = WITHOUT_CURRENT_FOLDER + "import runpy; runpy.run_path(sys.argv[1], run_name='__main__')"


def script_command(script: Path, python: str = sys.executable) -> list[str]:
    return [python, "-c", _RUN_SCRIPT, str(script)]


def without_telemetry() -> dict[str, str]:
    """The environment, in which the user's own setting wins. ONNX Runtime reads it once, on import."""
    return {"ORT_DISABLE_TELEMETRY": "1", **os.environ}
