"""How often `check --target trt-rtx` agrees with the real builder:  agreement.py CASES

Each folder in CASES holds model.onnx and inputs.npz.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import onnxfit
from onnxfit.runtimes import tensorrt


def builds(case: Path) -> bool:
    return tensorrt.try_build("tensorrt_rtx", case / "model.onnx", [dict(np.load(case / "inputs.npz"))]).stage == "done"


if __name__ == "__main__":
    cases = sorted(path.parent for path in Path(sys.argv[1]).glob("*/model.onnx"))
    agreeing = 0
    with ThreadPoolExecutor(2) as pool:
        for case, built in zip(cases, pool.map(builds, cases)):
            if onnxfit.check(case / "model.onnx", "trt-rtx").ok == built:
                agreeing += 1
            else:
                print(
                    f"{case.name}: {'builds, and check refuses it' if built else 'does not build, and check passes it'}"
                )
    print(f"{agreeing} of {len(cases)} agree")
