"""What an older onnx or ONNX Runtime cannot do is said. `make installed` tries the real ones."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
import tomli
from onnx import defs, helper, numpy_helper
from packaging.requirements import Requirement
from support import model

import onnxfit
from onnxfit.graph import dtypes, tensor_data

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def old_runtime(monkeypatch):
    """The installed runtime, with 1.19's version, stamps and words, and without a kernel for Elu."""
    real = onnxruntime.InferenceSession

    def session(given, *arguments, **named):
        proto = onnx.load_from_string(given) if isinstance(given, bytes) else onnx.load(given)
        if proto.ir_version > 10:
            raise RuntimeError(f"Unsupported model IR version: {proto.ir_version}, max supported IR version: 10")
        if (opset := proto.opset_import[0].version) > 21:
            raise RuntimeError(f"Opset {opset} is under development and support for this is limited.")
        if any(node.op_type == "Elu" for node in proto.graph.node):
            raise type("NotImplemented", (Exception,), {})("Could not find an implementation for Elu")
        return real(given, *arguments, **named)

    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    monkeypatch.setattr(onnxruntime, "__version__", "1.19.2")


def requirements(name):
    lines = (ROOT / name).read_text().splitlines()
    return [Requirement(line) for line in lines if not line.startswith("#")]


def test_the_lists_of_requirements_agree():
    needed = [*map(Requirement, tomli.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])]
    assert requirements("requirements-own-runtime.txt") == [one for one in needed if one.name != "onnxruntime"]
    for pinned in requirements("requirements-oldest.txt"):
        ((exact,), (floor,)) = pinned.specifier, next(one.specifier for one in needed if one.name == pinned.name)
        assert exact.version.startswith(f"{floor.version}.")


def test_an_opset_that_the_installed_onnx_does_not_know(monkeypatch):
    known, newer = (model("float[2] x", "y = Relu(x)", opset) for opset in (22, 23))
    monkeypatch.setattr(defs, "onnx_opset_version", lambda: 22)
    assert onnxfit.fix(known, "trt-10.16").ok
    with pytest.raises(onnxfit.ModelFileError, match="23"):
        onnxfit.fix(newer, "trt-8.2")
    with pytest.raises(onnxfit.UsageError, match="23"):
        onnxfit.fix(known, "trt-10.16", opset=23)


def test_newer_stamps_alone_do_not_stop_verification(old_runtime):
    proto = model("float[2] x", "y = Softplus(x)", 22)
    proto.ir_version = 13
    result = onnxfit.fix(proto, "trt-10.16")
    assert (result.after.opset, result.verification.status) == (22, "verified")
    assert {sample.compared_with for sample in result.verification.samples} == {"the original"}
    assert not onnxfit.fix(proto, "onnxruntime").ok  # The user's runtime is the target, and would not load it.
    assert onnxfit.fix(proto, "onnxruntime", opset=21).ok


@pytest.mark.parametrize(("op", "target", "opset"), [("Relu", "trt-10.16", 23), ("Celu", "trt-8.2", None)])
def test_a_result_beyond_the_runtime_is_unverified_and_no_mismatch(old_runtime, monkeypatch, op, target, opset):
    proto = model("float[2] x", f"y = {op}(x)")
    result = onnxfit.fix(proto, target, opset=opset)
    assert (result.ok, result.verification.status) == (True, "unverified") and "1.19" in result.verification.reason
    assert not onnxfit.fix(proto, target, opset=opset, strict=True).ok
    monkeypatch.setattr(onnxruntime, "__version__", "1.99.0")
    assert onnxfit.fix(proto, target, opset=opset).verification.status == "mismatch"


@pytest.mark.parametrize("dtype", dtypes.IN_ML_DTYPES, ids=dtypes.name_of)
def test_narrow_types_are_stored_as_onnx_stores_them(dtype):
    numbers = [0, 1, 2, 3, 6] if dtypes.name_of(dtype) == "UINT4" else [0, -1, 2, -3, 6]
    array = np.array(numbers).astype(getattr(ml_dtypes, dtypes.IN_ML_DTYPES[dtype]))
    assert tensor_data.from_array(array) == numpy_helper.from_array(array)
    for proto in (numpy_helper.from_array(array), helper.make_tensor("", dtype, [5], numbers)):
        read = tensor_data.to_array(proto)
        assert (read.dtype, read.tolist()) == (array.dtype, numbers)
