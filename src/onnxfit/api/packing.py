"""Chooses a bundle's samples and computes what the board should, for `bundle` and `adapt`."""

from dataclasses import dataclass, field
from pathlib import Path

from onnxfit.api.comparing import saved_outputs
from onnxfit.api.engine_options import Shapes, asked_shapes, detector_shapes, numbers_of, precision_of
from onnxfit.api.inspecting import detector_layout
from onnxfit.deploy import criteria, profiles
from onnxfit.deploy.criteria import Boxes, Unusable
from onnxfit.deploy.package import Package
from onnxfit.deploy.trtexec import Trtexec, require_usable
from onnxfit.detectors.layout import METADATA_KEY, Layout
from onnxfit.documents import Document
from onnxfit.errors import UsageError
from onnxfit.files.atomic import staging_folder
from onnxfit.files.facts import facts_of
from onnxfit.files.read import Source
from onnxfit.files.texts import metadata_of
from onnxfit.pipeline.results import FixResult
from onnxfit.precision.half.builder_switch import run_in_half
from onnxfit.runtimes.base import Feeds, RunFailure
from onnxfit.targets.names import release_number, resolve_target
from onnxfit.verify.baseline import Baseline, expect
from onnxfit.verify.compare import flattened
from onnxfit.verify.images import Preparation
from onnxfit.verify.noise import run_all, sensitivity
from onnxfit.verify.samples import Kind, Sample
from onnxfit.verify.stand_ins import infer_all
from onnxfit.verify.user_inputs import InputsLike, load_samples
from onnxfit.verify.workshop import Workshop

_MOST_SAMPLES = 4


@dataclass
class BundleResult(Document):
    """If `ok` is false nothing was written, and `fix` or `reason` says why."""

    ok: bool
    fix: FixResult | None = None
    reason: str = ""
    tensorrt: str = ""
    precision: str = ""
    samples: list[str] = field(default_factory=list)
    compares: str = "numbers"  # Or detections.
    loosest: float = 0.0  # The widest bound on a number, as a share of its output's range.
    notes: list[str] = field(default_factory=list)
    written: list[Path] = field(default_factory=list)


@dataclass(frozen=True)
class Packing:
    target: str
    fp16: bool = False
    inputs: InputsLike | None = None
    images: Preparation | None = None
    shapes: tuple[Shapes, ...] = (None, None, None)
    workspace: int | None = None
    expected: Path | None = None
    plugin_floor: float = 0.0  # The score below which the model's suppression plugin returns nothing.


def trtexec_of(target: str) -> Trtexec:
    release = release_number(target)
    if release is None:
        raise UsageError("a bundle is for a board's trtexec, so it needs a JetPack or a classic TensorRT as its target")
    return Trtexec(numbers_of(release))


def pack(model: Source, reference: Source, packing: Packing) -> tuple[BundleResult, Package]:
    """`reference` computes here what `model` should on the board: it is float32, and has no plugin."""
    facts, loaded, release = facts_of(model), infer_all(model.load()), release_number(packing.target) or ""
    for role, bindings in (("input", facts.inputs), ("output", facts.outputs)):
        for binding in bindings:
            require_usable(role, binding.name, binding.type)
    precision, graph = precision_of(loaded, packing.fp16), loaded.graph
    result = BundleResult(False, tensorrt=release, precision=precision)
    asked, layout = asked_shapes(graph, *packing.shapes), detector_layout(reference)
    if not any(asked) and not packing.inputs and (usual := detector_shapes(graph, layout)):
        asked, result.notes = usual
    given = load_samples(packing.inputs, graph.inputs, frozenset(), packing.images or recorded_pixels(layout))
    samples = given or (list(profiles.corners(graph, profiles.choose(graph, asked, []))) if any(asked) else [])
    with staging_folder(None) as folder:
        cases = _cases(Workshop(folder, reference), model, reference, samples, precision != "float32", packing)
        profile = profiles.choose(graph, asked, [sample for sample, _, _ in cases])
        trtexec, target = trtexec_of(packing.target), resolve_target(packing.target).target
        package = Package(target.name, release, trtexec, profile, precision, packing.workspace)
        _fill(package, cases, model, _boxes(reference, layout), packing, result)
    for name, (least, _, most) in profile.ranges.items() if not any(asked) else ():
        sizes = f"{profiles.spelled(least)} to {profiles.spelled(most)}"
        result.notes.append(f"the engine takes '{name}' only from {sizes}; see --min-shapes and --max-shapes")
    result.ok, result.samples = bool(package.samples), [sample["label"] for sample in package.samples]
    if not result.ok:
        remedy = "give real --inputs" + ", or see `onnxfit check --fp16`" * (precision != "float32")
        result.reason = f"no sample would tell a wrong engine from a right one; {remedy}"
    return result, package


Case = tuple[Sample, Feeds, list[Feeds]]  # The right outputs, and those of runs that round differently.


def _cases(
    workshop: Workshop, model: Source, reference: Source, samples: list[Sample], half: bool, packing: Packing
) -> list[Case]:
    if packing.expected:
        declared = [dict.fromkeys(entry.name for entry in model.skeleton.graph.output)] * len(samples)
        saved = saved_outputs(packing.expected, declared, inputs_given=True)
        if any(outputs.keys() != declared[0].keys() for outputs in saved):
            raise UsageError(f"{packing.expected} has to hold the outputs {', '.join(declared[0])}")
        return [(sample, outputs, []) for sample, outputs in zip(samples, saved)]
    if workshop.has_plugins or workshop.is_random:
        kind = "a plugin" if workshop.has_plugins else "a random operator"
        raise UsageError(
            f"the model has {kind}, so its outputs cannot be computed here; give them with --inputs and "
            "--load-outputs, or use `onnxfit adapt --bundle` for a detector"
        )
    expectations, obstacle = expect(workshop, Baseline(None, reference, False, samples, {}))
    found = [case for case in expectations.found.values() if case.sample.kind is not Kind.ZEROS][: len(samples) or None]
    if not found:
        raise UsageError(f"a bundle needs expected outputs, and {obstacle}")
    found = found[:: -(-len(found) // (2 * _MOST_SAMPLES))]
    rounded = sensitivity(workshop, reference, found, {})
    if half:
        emulated = workshop.runnable(reference if packing.plugin_floor else model)
        run_in_half(emulated)
        try:
            for runs, outputs in zip(rounded, run_all(workshop.write(emulated), [e.sample.feeds for e in found])):
                runs.append(outputs)
        except RunFailure as failure:
            raise UsageError(f"the model does not run in emulated half precision: {failure}") from failure
    return [(e.sample, flattened(e.outputs), [*map(flattened, runs)]) for e, runs in zip(found, rounded)]


def _fill(
    package: Package, cases: list[Case], model: Source, here: Boxes | None, packing: Packing, result: BundleResult
) -> None:
    half = package.precision != "float32"
    outputs = tuple(declared.name for declared in model.skeleton.graph.output)
    there = Boxes("plugin", outputs, packing.plugin_floor) if packing.plugin_floor else here
    result.compares = "detections" if here else "numbers"
    for sample, right, rounded in cases:
        package.profile.require(sample)
        try:
            if here and there:
                found = criteria.for_boxes(here, there, right, rounded, half)
            else:
                found = criteria.for_numbers(package.next_folder, right, rounded, half)
        except Unusable as reason:
            result.notes.append(f"{sample.label} is left out: {reason}")
            continue
        package.add(sample, found)
        result.loosest = max(result.loosest, found.loosest)
        if len(package.samples) == _MOST_SAMPLES:
            break


def _boxes(source: Source, layout: Layout | None) -> Boxes | None:
    is_adapted = METADATA_KEY in metadata_of(source.skeleton)
    if layout and (layout.family == "end2end" or is_adapted):
        return Boxes("rows" if layout.family == "end2end" else "scores", layout.outputs)
    return None


def recorded_pixels(layout: Layout | None) -> Preparation:
    return Preparation(layout.pixels.mean, layout.pixels.std, layout.pixels.bgr) if layout else Preparation()
