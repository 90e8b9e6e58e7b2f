"""`--confirm`: a second opinion from the real parser and builder."""

from contextlib import suppress
from pathlib import Path

from onnxfit.data.samples import Sample
from onnxfit.errors import UsageError
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Unknown
from onnxfit.pipeline.results import Confirmation
from onnxfit.runtimes import tensorrt
from onnxfit.targets.names import resolve_target
from onnxfit.targets.releases import Target, rtx
from onnxfit.verify.samples import Generator


def library_for(target: Target) -> str:
    if not target.is_tensorrt:
        raise UsageError("--confirm needs a TensorRT target")
    return tensorrt.installed_library(prefer_rtx=rtx() in target.members)


def confirm(path: Path, graph: Graph, samples: list[Sample], target: Target) -> Confirmation:
    feeds = [sample.feeds for sample in samples]
    if not feeds:
        with suppress(Unknown):
            generator = Generator(graph)
            feeds = [generator.feeds(next(generator.first_sizes()), "unit")]
    library = library_for(target)
    report = tensorrt.build(tensorrt.Order(library, str(path), *tensorrt.spanning(feeds)))
    if report.stage == "start":
        raise UsageError(f"{library} cannot start; classic TensorRT needs a GPU. {' '.join(report.errors)}")
    installed = resolve_target(
        rtx().name if library == tensorrt.RTX else f"trt-{report.version.split('.post')[0]}"
    ).target
    built = report.stage == "done"
    is_target = installed.name in (target.name, *(member.name for member in target.members))
    return Confirmation(library, report.version, is_target, built, [] if built else report.errors)
