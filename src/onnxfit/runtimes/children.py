"""How the processes that load a runtime are started."""

import sys
from pathlib import Path

# Neither the current folder nor the script's may be searched: the script's has a tensorrt.py of its own.
_RUN_SCRIPT = (
    "import sys; sys.path[:] = filter(None, sys.path); import runpy; runpy.run_path(sys.argv[1], run_name='__main__')"
)


def script_command(script: Path, python: str = sys.executable) -> list[str]:
    return [python, "-c", _RUN_SCRIPT, str(script)]
