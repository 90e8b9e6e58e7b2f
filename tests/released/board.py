"""Runs a bundle's script against the FAKE trtexec."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from released.outline import stored

FAKE = Path(__file__).parents[1] / "fakes" / "fake_trtexec.py"


def board_report(bundle, fault=""):
    trtexec = Path(bundle).resolve().with_name("trtexec")
    trtexec.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, str(FAKE)])} "$@"\n')
    trtexec.chmod(0o755)
    environment = os.environ | {"FAKE_TENSORRT": "8.2.1", "FAKE_FAULT": fault}
    script = [sys.executable, Path(bundle) / "board.py", "--trtexec", trtexec]
    subprocess.run(script, env=environment, stdout=subprocess.DEVNULL)
    trtexec.unlink()
    return stored(Path(bundle) / "report.json")
