import hashlib
import json
import os
import subprocess
import sys

import numpy as np
import onnx
from numpy._core._multiarray_umath import __cpu_dispatch__
from support import model, weights

BODY = """
    e = Exp(table) s = Sin(e) t = Tanh(s) p = Pow(e, power) l = Log(p) m = MatMul(t, l) r = ReduceMean<axes=[0], keepdims=0>(m) k = Max(r, zero)
    shift = Add(x, half) c = Conv(shift, w) n = BatchNormalization(c, k, r, r, variance) h = HardSwish(n)
    shape = Shape(h) lead = Slice(shape, i0, i2) flat = Concat<axis=0>(lead, rest) f = Reshape(h, flat)
    z = Resize<mode="cubic">(x, , scales) y = CumSum(f, axis)"""
WITHOUT_RUNTIME = "import sys; sys.modules['onnxruntime'] = None; "
MACHINES = [
    ({"PYTHONHASHSEED": "1"}, ""),
    ({"PYTHONHASHSEED": "2", "NPY_DISABLE_CPU_FEATURES": " ".join(__cpu_dispatch__)}, ""),
    (
        {"PYTHONHASHSEED": "3", "OPENBLAS_CORETYPE": "Nehalem", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
        WITHOUT_RUNTIME,
    ),
]


def test_the_same_bytes_on_every_machine(tmp_path):
    given = {
        "table": weights(64, 64),
        "w": weights(64, 3, 3, 3),
        "variance": np.ones(64, "f"),
        "scales": [1.0, 1, 1.5, 2],
    }
    proto = model(
        "float[N,3,8,8] x", BODY, 14, "y, z", power=1.3, zero=0.0, half=0.5, i0=[0], i2=[2], rest=[-1], axis=2, **given
    )
    onnx.save(proto, tmp_path / "in.onnx")
    digests = set()
    for variables, prelude in MACHINES:
        arguments = ["fix", tmp_path / "in.onnx", "-t", "trt-7.1", "-o", tmp_path / "out.onnx", "--no-verify", "--json"]
        command = [sys.executable, "-c", f"{prelude}from onnxfit.cli.main import main; main()", *arguments]
        report = json.loads(subprocess.run(command, env=os.environ | variables, capture_output=True, check=True).stdout)
        assert report["before"]["sha256"] == hashlib.sha256((tmp_path / "in.onnx").read_bytes()).hexdigest()
        assert report["after"]["sha256"] == hashlib.sha256((tmp_path / "out.onnx").read_bytes()).hexdigest()
        assert report["rewrites"]["fold-constants"] >= 8 and "onnx" in report["versions"]
        digests.add(report["after"]["sha256"])
    assert len(digests) == 1
