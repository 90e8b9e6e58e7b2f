"""The step that lowers the precision of a fitted model, and the check of a builder's FP16 switch."""

from dataclasses import replace

from onnxfit.data.samples import Kind, Sample
from onnxfit.deploy.engine_options import CACHE_FILE, EngineOptions
from onnxfit.deploy.profiles import Profile
from onnxfit.deploy.settings import Caveat, settings_for
from onnxfit.deploy.trtexec import has_fp16_switch
from onnxfit.errors import UsageError
from onnxfit.files.atomic import staging_folder
from onnxfit.files.read import Source
from onnxfit.passes import diagnose
from onnxfit.passes.job import Job, has_error
from onnxfit.passes.repair import repair
from onnxfit.passes.spell import spell
from onnxfit.pipeline.options import FitOptions
from onnxfit.pipeline.quantisation import quantise
from onnxfit.pipeline.state import Fitting
from onnxfit.precision.half.builder_switch import SwitchReport, try_switch
from onnxfit.precision.half.scheme import Half
from onnxfit.precision.measure import DEFAULT_TOLERANCE
from onnxfit.precision.planner import Planner, PrecisionRequest
from onnxfit.precision.scheme import Scheme
from onnxfit.rewrite.rule import RULES
from onnxfit.runtimes.base import RunFailure
from onnxfit.targets.releases import Target
from onnxfit.verdicts import is_acceptable
from onnxfit.verify.baseline import Baseline, expect
from onnxfit.verify.scratch import ScratchModels
from onnxfit.verify.stand_ins import infer_all


def convert_precision(state: Fitting) -> None:
    options, request, fitted = state.options, state.options.precision, state.fitted
    if request is None or fitted is None:
        return
    try:
        if options.quantiser:
            quantise(state, fitted, request)
        else:
            _to_half(state, fitted, request)
    except RunFailure as failure:
        raise UsageError(f"precision is measured in ONNX Runtime, which cannot run this model: {failure}") from failure
    assert state.fitted and state.precision
    state.is_rejected = not is_acceptable(state.precision.status, options.strict)
    if state.fitted is not fitted:
        _respell(state, state.fitted)


def _to_half(state: Fitting, fitted: Source, request: PrecisionRequest) -> None:
    options = state.options
    planner, samples = Planner(fitted, state.job.target, request, options.progress), []
    report = state.precision = planner.new_report("the plan" if request.plan else _origin(state), options.verify)
    if options.verify or request.plan is None:
        with staging_folder(None) as folder:
            scratch = ScratchModels(folder, fitted)
            # An export's example has the size that its user means, and coordinates grow with that.
            given = state.given or (state.oracle.samples[:2] if state.oracle else [])
            samples = _samples(scratch, fitted, given, request.scheme)
            if request.plan is None:
                planner.calibrate(scratch, samples)
            if options.verify:
                planner.judge(scratch, samples, report)
    state.fitted, state.plan = planner.convert(samples, report), planner.plan


def notes_on_building(state: Fitting) -> list[str]:
    """For a converted file that the user builds, where the FP16 switch alone would undo the choice of float32 nodes."""
    if state.fitted is None or state.plan is None or not (state.plan.kept or state.plan.float32):
        return []
    notes, model = [], infer_all(state.fitted.load())
    for settings in settings_for(model, state.job.target, EngineOptions(), Profile({}, {}, [])):
        needs = f"on {settings.release.title} the float32 nodes stay so only with"
        if settings.strongly_typed:
            notes.append(f"{needs} trtexec's --stronglyTyped")
        elif settings.float32_layers:
            notes.append(f"{needs} precision constraints; `onnxfit bundle` and `onnxfit adapt` write those flags")
        elif note := settings.caveats.get(Caveat.FLOAT32_NOT_HELD):
            notes.append(note)
    return notes


def left_to_the_builder(options: FitOptions) -> FitOptions:
    """For a builder with an FP16 switch, which serves a bare `--fp16`. Any other request needs a converted file."""
    is_bare = options.precision == PrecisionRequest(Half()) and options.save_plan is None
    return replace(options, precision=None) if is_bare else options


def engine_for(engine: EngineOptions, options: FitOptions, target: Target) -> EngineOptions:
    """With what a quantisation needs of the builder, as it was simulated, and what the DLA needs."""
    if options.dla:
        engine = replace(engine, fp16=True, dla_core=engine.dla_core or 0, gpu_fallback=True)
    if options.quantiser is None:
        return engine
    fp16 = options.quantiser.half and has_fp16_switch(target)
    return replace(engine, fp16=fp16, calibration_cache=CACHE_FILE if options.writes_a_cache else None)


def check_switch(state: Fitting) -> SwitchReport:
    source = state.job.snapshot()
    with staging_folder(None) as folder:
        scratch = ScratchModels(folder, source)
        samples = _samples(scratch, source, state.given, Half())
        return try_switch(scratch, source, samples, _origin(state), DEFAULT_TOLERANCE)


def _respell(state: Fitting, converted: Source) -> None:
    """The new types may raise new obstacles on the target."""
    options, first = state.options, state.job
    skip = options.skip & RULES.keys()
    job = Job(converted, first.target, opset=first.context.opset, skip=skip, plugins=options.plugins)
    if not has_error(found := repair(job)):
        spell(job)
    found += diagnose.obstacles(job)
    spelled = job.snapshot()
    found += diagnose.validate(job, spelled)
    state.late_obstacles = [seen for seen in found if has_error([seen])]
    if job.journal.applied:
        state.fitted = spelled


def _samples(scratch: ScratchModels, source: Source, given: list[Sample], scheme: Scheme) -> list[Sample]:
    """The user's and silence; or generated ones. Noise beside real inputs would only widen the ranges falsely."""
    expectations, obstacle = expect(scratch, Baseline(None, source, False, given, {}))
    if not expectations.found:
        raise UsageError(f"{scheme.name} precision needs the ranges of a run, and {obstacle}")
    samples = [found.sample for found in expectations.found.values()]
    return [sample for sample in samples if not (given and sample.kind is Kind.SECOND_SIZE)]


def _origin(state: Fitting) -> str:
    if not state.given:
        return "generated inputs, which say little about real ones; give --inputs"
    from_images = any(sample.is_image for sample in state.given)
    return f"{len(state.given)} given {f'images ({state.preparation})' if from_images else 'inputs'} and all zeros"
