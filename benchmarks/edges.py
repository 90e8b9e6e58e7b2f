"""A short sweep of differential.py. It has no block in the docs, whose figures come from a longer one."""

import subprocess
import sys
from pathlib import Path

from settings import Report, Settings


def run(settings: Settings) -> Report:
    sweep = [sys.executable, Path(__file__).with_name("differential.py"), "--graphs", "2" if settings.tiny else "100"]
    status = subprocess.run(sweep).returncode
    return Report(faults=[f"differential.py ends with {status}"] if status else [])
