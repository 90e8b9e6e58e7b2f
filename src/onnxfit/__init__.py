"""Make an ONNX model load, build and compute the right numbers on the TensorRT release that you have."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from onnxfit.errors import ModelFileError, OnnxfitError, UsageError
from onnxfit.version import VERSION

if TYPE_CHECKING:
    from onnxfit.analysis.assumptions import Assumption
    from onnxfit.api.adapting import AdaptResult, adapt
    from onnxfit.api.building import BuildResult, build
    from onnxfit.api.bundling import bundle
    from onnxfit.api.check import check
    from onnxfit.api.comparing import CompareResult, compare
    from onnxfit.api.compiling import compile
    from onnxfit.api.detecting import DetectResult, detect
    from onnxfit.api.doctoring import DoctorResult, doctor
    from onnxfit.api.editing import edit
    from onnxfit.api.explaining import Explanation, explain
    from onnxfit.api.exporting import ExportResult, export
    from onnxfit.api.fix import fix
    from onnxfit.api.inspecting import inspect
    from onnxfit.api.packing import BundleResult
    from onnxfit.api.running import RunResult, run
    from onnxfit.api.simplify import simplify
    from onnxfit.api.viewing import ViewResult, view
    from onnxfit.passes.diagnostics import Diagnostic
    from onnxfit.pipeline.results import CheckResult, FixResult, InspectResult
    from onnxfit.rewrite.user_rules import Builder, Finding, Node, Value, rule
    from onnxfit.verify.images import Preparation

__version__ = VERSION
__all__ = [
    "AdaptResult",
    "Assumption",
    "BuildResult",
    "Builder",
    "BundleResult",
    "CheckResult",
    "CompareResult",
    "DetectResult",
    "Diagnostic",
    "DoctorResult",
    "Explanation",
    "ExportResult",
    "Finding",
    "FixResult",
    "InspectResult",
    "ModelFileError",
    "Node",
    "OnnxfitError",
    "Preparation",
    "RunResult",
    "UsageError",
    "Value",
    "ViewResult",
    "adapt",
    "build",
    "bundle",
    "check",
    "compare",
    "compile",
    "detect",
    "doctor",
    "edit",
    "explain",
    "export",
    "fix",
    "inspect",
    "rule",
    "run",
    "simplify",
    "view",
]

# Imported on first use, so that `onnxfit --help` does not wait for onnx and NumPy.
_HOMES = {
    "analysis.assumptions": ["Assumption"],
    "api.adapting": ["AdaptResult", "adapt"],
    "api.detecting": ["DetectResult", "detect"],
    "api.building": ["BuildResult", "build"],
    "api.bundling": ["bundle"],
    "api.packing": ["BundleResult"],
    "api.compiling": ["compile"],
    "api.exporting": ["ExportResult", "export"],
    "api.editing": ["edit"],
    "api.viewing": ["ViewResult", "view"],
    "rewrite.user_rules": ["Builder", "Finding", "Node", "Value", "rule"],
    "api.check": ["check"],
    "api.comparing": ["CompareResult", "compare"],
    "api.doctoring": ["DoctorResult", "doctor"],
    "api.running": ["RunResult", "run"],
    "api.explaining": ["Explanation", "explain"],
    "api.fix": ["fix"],
    "api.simplify": ["simplify"],
    "api.inspecting": ["inspect"],
    "passes.diagnostics": ["Diagnostic"],
    "pipeline.results": ["CheckResult", "FixResult", "InspectResult"],
    "verify.images": ["Preparation"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"onnxfit.{module}"), name)
        raise AttributeError(f"module 'onnxfit' has no attribute '{name}'")
