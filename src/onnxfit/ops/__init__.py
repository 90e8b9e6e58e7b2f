"""What operators do: shape rules and NumPy kernels, one module for each family."""

from onnxfit.ops import elementwise, generate, indexing, layout, network, reduction, resize, runtime_fusions, windows

__all__ = [
    "elementwise",
    "generate",
    "indexing",
    "layout",
    "network",
    "reduction",
    "resize",
    "runtime_fusions",
    "windows",
]
