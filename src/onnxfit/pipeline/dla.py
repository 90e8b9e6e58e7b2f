"""The steps of fitting that only --dla takes."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

from onnxfit.files.read import Source
from onnxfit.passes.dequantise import dequantise
from onnxfit.pipeline.state import Fitting

if TYPE_CHECKING:
    from onnxfit.pipeline.placement import Placement


def take_out_pairs(state: Fitting) -> None:
    """For INT8 on the DLA, a model's own Q/DQ scales go into the calibration cache."""
    options, job = state.options, state.job
    if not (options.dla and options.quantiser):
        return
    from onnxfit.precision.int8.dla import spread

    before = job.snapshot()
    dequantise(job)
    if scales := job.context.scales:
        state.with_pairs = before
        scales |= spread(job.model.graph, scales)  # Now, since a rewrite may do away with the tensor that has one.
    options.require_samples(has_scales=bool(scales))


def place_layers(state: Fitting) -> None:
    """Of the very model that is written."""
    if state.options.dla and state.fitted:
        from onnxfit.pipeline.placement import placement_of
        from onnxfit.verify.stand_ins import infer_all

        lines = (state.calibration_cache or b"").decode().splitlines()[1:]
        graph = infer_all(state.fitted.load()).graph
        scaled, own = {line.rpartition(":")[0] for line in lines}, _tensors_of(state.job.source)
        state.placement = placement_of(graph, state.options.dla, state.job.target, scaled, own)


def notes_on_the_dla(state: Fitting) -> list[str]:
    """For a file that the user builds."""
    options = state.options
    if not options.dla:
        return []
    cache = f" --int8 {shlex.quote(f'--calib={options.calibration_cache}')}" if options.quantiser else ""
    notes = [f"build it with trtexec's --useDLACore=0 --allowGPUFallback --fp16{cache}"]
    if options.precision is None:
        notes.append("the DLA computes in FP16; `onnxfit check --fp16` tells whether the model survives that")
    if not options.quantiser and any(node.op_type == "QuantizeLinear" for node in state.job.source.skeleton.graph.node):
        notes.append("with --int8, the model's Q/DQ nodes would become a calibration cache")
    return notes


def current_placement(state: Fitting) -> Placement:
    from onnxfit.pipeline.placement import placement_of

    job = state.job
    job.context.inference.graph(job.model.graph)
    return placement_of(job.model.graph, state.options.dla, job.target, own_tensors=_tensors_of(job.source))


def _tensors_of(source: Source) -> set[str]:
    return {name for node in source.skeleton.graph.node for name in node.output}
