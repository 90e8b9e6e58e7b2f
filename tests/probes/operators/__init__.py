"""One maker for each operator. Importing a family registers its makers."""

from probes.builder import MAKERS
from probes.operators import (
    control_flow,
    elementwise,
    indexing,
    layers,
    layout,
    quantisation,
    reductions,
    resampling,
    windows,
)

__all__ = [
    "MAKERS",
    "control_flow",
    "elementwise",
    "indexing",
    "layers",
    "layout",
    "quantisation",
    "reductions",
    "resampling",
    "windows",
]
