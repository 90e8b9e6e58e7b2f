"""Make an ONNX model load, build and compute the right numbers on the TensorRT release that you have."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from onnxfit.errors import ModelFileError, OnnxfitError, UsageError
from onnxfit.version import VERSION

if TYPE_CHECKING:
    from onnxfit.api.checking import check
    from onnxfit.api.comparing import CompareResult, compare
    from onnxfit.api.doctoring import DoctorResult, doctor
    from onnxfit.api.running import RunResult, run
    from onnxfit.api.explaining import Explanation, explain
    from onnxfit.api.fixing import fix, simplify
    from onnxfit.api.inspecting import inspect
    from onnxfit.api.results import CheckResult, Diagnostic, FixResult, InspectResult
    from onnxfit.verify.images import Preparation

__version__ = VERSION
__all__ = [
    "CheckResult",
    "Diagnostic",
    "Explanation",
    "FixResult",
    "InspectResult",
    "ModelFileError",
    "OnnxfitError",
    "Preparation",
    "UsageError",
    "check",
    "CompareResult",
    "DoctorResult",
    "RunResult",
    "compare",
    "doctor",
    "run",
    "explain",
    "fix",
    "inspect",
    "simplify",
]

# Imported on first use, so that `onnxfit --help` does not wait for onnx and NumPy.
_HOMES = {
    "api.checking": ["check"],
    "api.comparing": ["CompareResult", "compare"],
    "api.doctoring": ["DoctorResult", "doctor"],
    "api.running": ["RunResult", "run"],
    "api.explaining": ["Explanation", "explain"],
    "api.fixing": ["fix", "simplify"],
    "api.inspecting": ["inspect"],
    "api.results": ["CheckResult", "Diagnostic", "FixResult", "InspectResult"],
    "verify.images": ["Preparation"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"onnxfit.{module}"), name)
        raise AttributeError(f"module 'onnxfit' has no attribute '{name}'")
