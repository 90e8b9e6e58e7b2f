"""A model on a backend, for `run` and `compare`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from onnxfit.arguments import ShapeLike
from onnxfit.data.preprocessing import Preparation
from onnxfit.data.samples import InputsLike, Sample, load_samples
from onnxfit.errors import UsageError
from onnxfit.files.guard import Role, protect
from onnxfit.files.read import ModelLike, Source, open_protected
from onnxfit.graph.model import Model
from onnxfit.graph.value import Unknown
from onnxfit.passes import pins
from onnxfit.precision.half.builder_switch import run_in_half
from onnxfit.runtimes.base import Outputs, RunFailure, Runner
from onnxfit.runtimes.engine_file import EngineFile, engine_path
from onnxfit.runtimes.engine_runners import BuildingRunner
from onnxfit.runtimes.ort import OrtRunner
from onnxfit.runtimes.providers import PROVIDERS, ProviderRunner
from onnxfit.runtimes.reference import ReferenceRunner
from onnxfit.verify import stand_ins
from onnxfit.verify.samples import Generator
from onnxfit.verify.scratch import ScratchModels
from onnxfit.verify.tracing import computed_values

BACKENDS = ("onnxruntime", "reference", "half", "tensorrt")


class Subject:
    def __init__(
        self,
        model: ModelLike | Source,
        folder: Path,
        *,
        backend: str = "onnxruntime",
        provider: str = "cpu",
        plugin_libraries: Sequence[str] = (),
    ) -> None:
        if backend not in BACKENDS or provider not in PROVIDERS:
            raise UsageError(f"the backends are {', '.join(BACKENDS)}, and the providers {', '.join(PROVIDERS)}")
        path, self.provider, self.plugin_libraries = engine_path(model), provider, plugin_libraries
        if path and (backend not in ("onnxruntime", "tensorrt") or provider != "cpu"):
            raise UsageError(f"{path} is an engine, which runs only on the tensorrt backend")
        protect(Role.PLUGIN, *plugin_libraries)
        self.engine = EngineFile(path, plugin_libraries) if path else None
        self.source = self.engine.outline() if self.engine else open_protected(model)
        self.backend = backend = "tensorrt" if path else backend
        folder.mkdir()
        self.scratch = ScratchModels(folder, self.source)
        name = path.name if (path := path or self.source.path) else "the model"
        self.label = f"{name} on {backend}{f' ({provider})' if backend == 'onnxruntime' else ''}"

    def load(self) -> Model:
        model = stand_ins.infer_all(self.source.load())
        model.graph.inputs = [value for value in model.graph.inputs if not value.tensor]
        stand_ins.seed(model)
        return model

    def runner(self, model: Model | None = None) -> Runner:
        """For the file as it is, or for a changed copy."""
        if self.engine:
            if model is not None:
                raise UsageError("an engine has no layers to look at; give its ONNX file with --backend tensorrt")
            return self.engine.runner
        if model is None and (self.backend == "half" or self.scratch.is_random):
            model = self.load()
        if model is not None and self.backend == "half":
            run_in_half(model)
        path = self.scratch.write(model) if model is not None else self.scratch.plain_file(self.source)
        if self.backend == "tensorrt":
            return BuildingRunner(path, plugin_libraries=self.plugin_libraries)
        try:
            if self.backend == "onnxruntime":
                return ProviderRunner(path, self.provider)
            return OrtRunner(path) if self.backend == "half" else ReferenceRunner(path)
        except RunFailure as failure:
            raise UsageError(f"{self.label} does not load: {failure}. `onnxfit check` may say why") from failure
        finally:
            if model is not None:
                self.scratch.discard(path)

    def part(self, outputs: list[str]) -> Model:
        model = self.load()
        values = computed_values(model)
        stand_ins.expose(model.graph, [(name, values[name]) for name in outputs])
        return model

    def run(self, runner: Runner, sample: Sample) -> Outputs:
        try:
            return runner.run(sample.feeds)
        except RunFailure as failure:
            raise UsageError(f"{self.label} fails on {sample.label}: {failure}") from failure

    def samples(
        self, runner: Runner, inputs: InputsLike | None, shapes: Mapping[str, ShapeLike], images: Preparation
    ) -> list[Sample]:
        """The user's, or else one generated input of a size that the model accepts."""
        model = self.load()
        pins.pin_shapes(model.graph, shapes or (self.engine.usual_shapes if self.engine and not inputs else {}))
        graph = stand_ins.infer_all(model).graph
        weights = frozenset(tensor.name for tensor in self.source.skeleton.graph.initializer)
        if given := load_samples(inputs, graph.inputs, weights, images):
            return given
        failures = []
        try:
            generator = Generator(graph)
            for sizes in generator.first_sizes():
                sample = Sample("a generated input", generator.feeds(sizes, "unit"))
                try:
                    runner.run(sample.feeds)
                    return [sample]
                except RunFailure as failure:
                    failures.append(str(failure))
        except Unknown as reason:
            failures.append(str(reason))
        raise UsageError(f"{self.label} runs on no generated input ({failures[0]}); give --inputs or --input-shape")
