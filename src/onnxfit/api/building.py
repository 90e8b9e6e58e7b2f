"""`build`: an engine from the real builder."""

import shlex
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from onnxfit.api import halving, reporting
from onnxfit.api.doctoring import TEGRA_RELEASE
from onnxfit.api.engine_options import Shapes, asked_shapes, numbers_of, precision_of, workspace_bytes
from onnxfit.api.explaining import Entry, causes
from onnxfit.api.fixing import Delivery, run_job
from onnxfit.api.inspecting import detector_layout, facts_of
from onnxfit.api.job import Job, has_error
from onnxfit.api.options import Options, PathLike, names
from onnxfit.api.results import Diagnostic, Document, FixResult
from onnxfit.deploy import profiles
from onnxfit.deploy.record import EngineRecord, record_path, sha256_of
from onnxfit.errors import ModelFileError, UsageError
from onnxfit.extras import install_command
from onnxfit.files.atomic import publish_file, staging_folder, write_atomically
from onnxfit.files.read import ModelLike, Source, open_model
from onnxfit.files.texts import metadata_of
from onnxfit.files.write import write_model
from onnxfit.precision.emulate import has_half
from onnxfit.precision.planner import HalfRequest
from onnxfit.progress import Progress, quiet
from onnxfit.runtimes import tensorrt
from onnxfit.targets.names import is_jetson, release_number, resolve_target
from onnxfit.verify.images import Preparation
from onnxfit.verify.stand_ins import infer_all, plugin_nodes
from onnxfit.verify.user_inputs import InputsLike
from onnxfit.version import VERSION


@dataclass
class BuildResult(Document):
    """If `ok` is false no engine was written: `errors` are TensorRT's words, and `causes` and `findings` ours."""

    ok: bool
    target: str
    engine: Path | None = None
    bytes: int = 0
    record: EngineRecord | None = None
    conversion: FixResult | None = None  # To half precision, where the builder has no switch.
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    nodes: list[str] = field(default_factory=list)
    causes: list[Entry] = field(default_factory=list)
    findings: list[Diagnostic] = field(default_factory=list)


def build(
    model: ModelLike,
    target: str,
    output: PathLike,
    *,
    min_shapes: Shapes = None,
    opt_shapes: Shapes = None,
    max_shapes: Shapes = None,
    inputs: InputsLike | None = None,
    images: Preparation | None = None,
    fp16: bool = False,
    workspace: int | str | None = None,
    timing_cache: PathLike | None = None,
    plugin_libraries: Iterable[PathLike] = (),
    dla_core: int | None = None,
    gpu_fallback: bool = False,
    compute_capabilities: Iterable[str] = (),
    progress: Progress = quiet,
) -> BuildResult:
    """Build a model as it is with the installed TensorRT, and write the engine and its record.

    A model that the target is known to misread is refused. Building does not run the engine.
    """
    resolved, source, engine = resolve_target(target), open_model(model), Path(output)
    cache, release = None if timing_cache is None else Path(timing_cache), release_number(target)
    order = tensorrt.Order(
        _library(target),
        "",
        {},
        {},
        release=release,
        workspace=workspace_bytes(workspace),
        plugin_libraries=[str(Path(path).absolute()) for path in names(plugin_libraries)],
        dla_core=dla_core,
        gpu_fallback=gpu_fallback,
        compute_capabilities=[_capability(text) for text in names(compute_capabilities)],
    )
    _require_consistent(order, fp16)
    source.require_apart(engine, record_path(engine), cache)
    plugins = frozenset(node.op_type for node in plugin_nodes(source.load()) if order.plugin_libraries)
    options = Options(inputs=inputs, images=images or Preparation(), plugins=plugins, progress=progress)
    result, built = BuildResult(False, resolved.target.name), source
    has_switch = release is not None and numbers_of(release) < (11, 0)
    if fp16 and not has_switch and not has_half(infer_all(source.load())):
        half = HalfRequest()
        result.conversion = run_job(source, resolved, options, Delivery(None, True, False, half=half))
        if result.conversion._source is None:
            return result
        built = result.conversion._source
    progress("checking")
    job = Job(built, resolved.target, options)
    findings = _findings(job)
    if any(finding.silent for finding in findings):
        result.findings = [finding for finding in findings if finding.silent]
        return result
    graph = job.model.graph
    profile = profiles.choose(graph, asked_shapes(graph, min_shapes, opt_shapes, max_shapes), job.given)
    precision = precision_of(job.model, fp16)
    result.notes += profile.warning() + (_about_the_switch(job) if precision == "fp16 switch" else [])
    # Without strong typing a builder runs half nodes in float32, or with its switch, float32 nodes in half.
    typed = precision == "half in the file" and not (release and numbers_of(release) < (10, 0)) and dla_core is None
    switch = precision != "float32" and has_switch and not typed
    order = replace(order, shapes=profile.shapes, values=profile.values, fp16=switch, strongly_typed=typed)
    with staging_folder(engine) as folder:
        report = _run(order, built, folder, cache, progress)
        if report.stage != "done":
            return _explained(result, report, order, built, source, findings)
        source.require_unchanged()
        result.record = _record(source, built, folder / "engine", result.target, order, report, precision, profile)
        result.ok, result.engine, result.bytes = True, engine, (folder / "engine").stat().st_size
        if cache:
            write_atomically(cache, (folder / "cache").read_bytes())
        write_atomically(folder / "record", result.record.to_bytes())
        publish_file(folder / "engine", engine)
        publish_file(folder / "record", record_path(engine))
    return result


def _library(target: str) -> str:
    release = resolve_target(target).target
    if not release.is_tensorrt:
        raise UsageError("build needs a TensorRT target; ONNX Runtime loads the ONNX file itself")
    if release.name == "trt-rtx":
        if not tensorrt.is_installed(tensorrt.RTX):
            raise UsageError(f"TensorRT-RTX is not installed; run: {install_command('rtx')}")
        return tensorrt.RTX
    if is_jetson(target) and not TEGRA_RELEASE.exists():
        raise UsageError(f"an engine for {target} has to be built on the board; {_bundling(target)}")
    if not tensorrt.is_installed(tensorrt.CLASSIC):
        raise UsageError(f"TensorRT {release_number(target)} is not installed here; {_bundling(target)}")
    if numbers_of(release_number(target) or "") < (8, 0):
        raise UsageError(f"build drives TensorRT 8 and later; {_bundling(target)}")
    return tensorrt.CLASSIC


def _bundling(target: str) -> str:
    return f"`onnxfit bundle MODEL --target {shlex.quote(target)} -o DIR` writes a folder that builds it where it is"


def _capability(text: str) -> str:
    """From 8.6, 86 or sm_86."""
    digits = str(text).lower().removeprefix("sm").strip("_ ").replace(".", "")
    if not digits.isdecimal() or len(digits) < 2:
        raise UsageError(f"'{text}' is not a compute capability; write it like 8.6")
    return f"{digits[:-1]}.{digits[-1]}"


def _require_consistent(order: tensorrt.Order, fp16: bool) -> None:
    if order.compute_capabilities and order.library != tensorrt.RTX:
        raise UsageError("--compute-capability is for trt-rtx; classic TensorRT builds for the GPU that it runs on")
    if order.dla_core is None and order.gpu_fallback:
        raise UsageError("--allow-gpu-fallback goes with --dla-core")
    if order.dla_core is not None and (order.library == tensorrt.RTX or order.dla_core < 0 or not fp16):
        raise UsageError("--dla-core takes 0 or 1, and needs --fp16 and the classic TensorRT of a Xavier or an Orin")


def _findings(job: Job) -> list[Diagnostic]:
    remaining = job.repair()
    found = job.driver.journal.repaired + ([] if has_error(remaining) else job.obstacles())
    return [finding for finding in reporting.merge(job, [], found + remaining) if finding.severity == "error"]


def _about_the_switch(job: Job) -> list[str]:
    job.options.progress("emulating half precision")
    with suppress(UsageError):  # A model that runs only in TensorRT can still be built.
        if not (report := halving.check_switch(job)).survives:
            return [f"the FP16 switch may not be safe: in emulation the error at {report.where} is {report.error:.2g}"]
    return []


def _run(
    order: tensorrt.Order, built: Source, folder: Path, cache: Path | None, progress: Progress
) -> tensorrt.BuildReport:
    if cache and cache.exists():
        try:
            shutil.copyfile(cache, folder / "cache")
        except OSError as error:
            raise ModelFileError(f"cannot read {cache}: {error.strerror}") from error
    model = built.path or write_model(built.skeleton, built.vault, folder / "model.onnx").path
    files = replace(
        order, model=str(model), engine=str(folder / "engine"), timing_cache=str(folder / "cache") if cache else None
    )
    report = tensorrt.build(files, progress)
    said = " ".join(report.errors)
    if report.stage == "release":
        raise UsageError(
            f"TensorRT {order.release} is not installed here, but {report.version}; {_bundling(f'trt-{order.release}')}"
        )
    if report.stage == "start":
        raise UsageError(f"{order.library} cannot start; classic TensorRT needs a GPU. {said}")
    if report.stage in ("options", "write"):
        raise UsageError(said if report.stage == "options" else f"cannot write the engine: {said}")
    return report


def _explained(
    result: BuildResult,
    report: tensorrt.BuildReport,
    order: tensorrt.Order,
    built: Source,
    source: Source,
    findings: list[Diagnostic],
) -> BuildResult:
    nodes, said = built.skeleton.graph.node, " ".join(report.errors)
    culprits = [nodes[index] for index in dict.fromkeys(report.nodes) if 0 <= index < len(nodes)]
    culprits = culprits or [node for node in nodes if node.name and f" {node.name}:" in f" {said}"]
    result.nodes = [f"{node.op_type} {reporting.node_label(node)}" for node in culprits]
    result.errors = report.errors or [f"{tensorrt.title_of(order.library, report.version)} gave no reason"]
    result.causes = causes(said, str(source.path or "MODEL"), result.target)
    result.findings = findings
    return result


def _record(
    source: Source,
    built: Source,
    engine: Path,
    target: str,
    order: tensorrt.Order,
    report: tensorrt.BuildReport,
    precision: str,
    profile: profiles.Profile,
) -> EngineRecord:
    facts, layout = facts_of(built), detector_layout(source)
    return EngineRecord(
        engine_sha256=sha256_of(engine),
        model=source.path.name if source.path else None,
        model_sha256=source.sha256(),
        target=target,
        library=order.library,
        library_version=report.version,
        compute_capabilities=list(order.compute_capabilities),
        precision=precision,
        profile=profile.ranges,
        inputs=[asdict(binding) for binding in facts.inputs],
        outputs=[asdict(binding) for binding in facts.outputs],
        metadata=metadata_of(built.skeleton),
        detector=layout.family if layout else None,
        plugin_libraries=[Path(path).name for path in order.plugin_libraries],
        dla_core=order.dla_core,
        onnxfit=VERSION,
    )
