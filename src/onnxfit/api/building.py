"""`build`: an engine from the real builder."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from onnxfit.api.builders import capability_of, library_of, require_consistent, run_builder
from onnxfit.api.engine_options import Shapes, asked_shapes, detector_shapes, numbers_of, precision_of, workspace_bytes
from onnxfit.api.explaining import Entry, causes
from onnxfit.api.inspecting import detector_layout
from onnxfit.arguments import PathLike, names
from onnxfit.deploy import profiles
from onnxfit.detectors.layout import Layout
from onnxfit.documents import Document
from onnxfit.errors import UsageError
from onnxfit.files.atomic import publish_file, staging_folder, write_atomically, writing
from onnxfit.files.facts import facts_of
from onnxfit.files.guard import Role, guarded, protect, reserve
from onnxfit.files.read import ModelLike, Source, open_protected, sha256_of
from onnxfit.files.texts import metadata_of
from onnxfit.graph.node import node_label
from onnxfit.passes import diagnose, diagnostics
from onnxfit.passes.diagnostics import Diagnostic
from onnxfit.pipeline.fit import REPAIR, fit
from onnxfit.pipeline.given_files import protect_inputs
from onnxfit.pipeline.options import FitOptions
from onnxfit.pipeline.precision import check_switch
from onnxfit.pipeline.results import FixResult
from onnxfit.pipeline.state import Fitting
from onnxfit.precision.half.emulate import has_half
from onnxfit.progress import Progress, quiet
from onnxfit.runtimes import tensorrt
from onnxfit.runtimes.engine_record import EngineRecord, record_path
from onnxfit.targets.names import release_number, resolve_target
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


@guarded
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
    resolved, source, engine = resolve_target(target), open_protected(model), Path(output)
    cache, release = None if timing_cache is None else Path(timing_cache), release_number(target)
    order = tensorrt.Order(
        library_of(target),
        "",
        {},
        {},
        release=release,
        workspace=workspace_bytes(workspace),
        plugin_libraries=[str(Path(path).absolute()) for path in names(plugin_libraries)],
        dla_core=dla_core,
        gpu_fallback=gpu_fallback,
        compute_capabilities=[capability_of(text) for text in names(compute_capabilities)],
    )
    require_consistent(order, fp16)
    protect_inputs(inputs)
    protect(Role.PLUGIN, *order.plugin_libraries)
    reserve(Role.ENGINE, engine)
    reserve(Role.RECORD, record_path(engine))
    reserve(Role.TIMING_CACHE, cache)
    plugins = frozenset(node.op_type for node in plugin_nodes(source.load()) if order.plugin_libraries)
    options = FitOptions.of(locals())
    result, built = BuildResult(False, resolved.target.name), source
    has_switch = release is not None and numbers_of(release) < (11, 0)
    if fp16 and not has_switch and not has_half(infer_all(source.load())):
        result.conversion = fit(source, resolved, options)
        if result.conversion._source is None:
            return result
        built = result.conversion._source
    progress("checking")
    state = Fitting.of(built, resolved.target, options).run(REPAIR)
    job = state.job
    findings = _findings(state)
    if any(finding.silent for finding in findings):
        result.findings = [finding for finding in findings if finding.silent]
        return result
    graph = job.model.graph
    asked, layout = asked_shapes(graph, min_shapes, opt_shapes, max_shapes), detector_layout(source)
    if not any(asked) and not inputs and (usual := detector_shapes(graph, layout)):
        asked, result.notes = usual
    profile = profiles.choose(graph, asked, state.given)
    precision = precision_of(job.model, fp16)
    result.notes += profile.warning() + (_about_the_switch(state) if precision == "fp16 switch" else [])
    # Without strong typing a builder runs half nodes in float32, or with its switch, float32 nodes in half.
    typed = precision == "half in the file" and not (release and numbers_of(release) < (10, 0)) and dla_core is None
    switch = precision != "float32" and has_switch and not typed
    order = replace(order, shapes=profile.shapes, values=profile.values, fp16=switch, strongly_typed=typed)
    with staging_folder(engine) as folder:
        report = run_builder(order, built, folder, cache, progress)
        if report.stage != "done":
            return _explained(result, report, order, built, source, findings)
        source.require_unchanged()
        result.record = _record(
            source, built, folder / "engine", result.target, order, report, precision, profile, layout
        )
        result.ok, result.engine, result.bytes = True, engine, (folder / "engine").stat().st_size
        with writing(record_path(engine)):
            (folder / "record").write_bytes(result.record.to_bytes())
        if cache:
            write_atomically(cache, (folder / "cache").read_bytes())
        publish_file(folder / "engine", engine)
        publish_file(folder / "record", record_path(engine))
    return result


def _findings(state: Fitting) -> list[Diagnostic]:
    found = state.repaired + (diagnose.obstacles(state.job) if state.ok else []) + state.remaining
    return [finding for finding in diagnostics.merge(state.job, [], found) if finding.is_obstacle]


def _about_the_switch(state: Fitting) -> list[str]:
    state.options.progress("emulating half precision")
    with suppress(UsageError):  # A model that runs only in TensorRT can still be built.
        if not (report := check_switch(state)).survives:
            return [f"the FP16 switch may not be safe: in emulation the error at {report.where} is {report.error:.2g}"]
    return []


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
    result.nodes = [f"{node.op_type} {node_label(node)}" for node in culprits]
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
    layout: Layout | None,
) -> EngineRecord:
    facts = facts_of(built)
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
