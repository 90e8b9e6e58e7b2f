"""Prints what `fix` makes of each model in a folder, for a comparison between two environments."""

import hashlib
import sys
from pathlib import Path

import onnxfit

TARGETS = ("trt-7.1", "trt-10.3")

for path in sorted(Path(sys.argv[1]).glob("*.onnx")):
    for target in TARGETS:
        result = onnxfit.fix(path, target, verify=False)
        print(
            path.name, target, hashlib.sha256(result.model.SerializeToString()).hexdigest() if result.ok else "refused"
        )
