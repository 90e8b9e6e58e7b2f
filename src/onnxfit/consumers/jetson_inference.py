"""What the programs of jetson-inference share."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from onnxfit.analysis.precisions import quantised_types
from onnxfit.consumers import contracts
from onnxfit.consumers.consumer import LABELS_FILE, MODEL_FILE, Breach, Consumer, Fitted, Launch, Request, Wrapped
from onnxfit.consumers.wrapping import Wrapper, notes_on_defaults
from onnxfit.data.pictures import noise_picture, read_picture
from onnxfit.data.preprocessing import IMAGENET, Fit, Preparation, Size, preprocess
from onnxfit.deploy.engine_options import Driver
from onnxfit.errors import UsageError
from onnxfit.files.read import Source
from onnxfit.graph import dtypes
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Severity
from onnxfit.runtimes.engine_record import EnginePrecision
from onnxfit.targets.releases import Target
from onnxfit.text import counted
from onnxfit.verdicts import Status
from onnxfit.verify.compare import HALF_TOLERANCE, Verdict, compare
from onnxfit.vision import tracing
from onnxfit.vision.agreement import BoxReport
from onnxfit.vision.classifiers import Family
from onnxfit.vision.detector import layout_in
from onnxfit.vision.head import ModelFacts
from onnxfit.vision.image_model import ImageModel, open_runner
from onnxfit.vision.labels import class_names, numbered_names
from onnxfit.vision.recognition import CLASSIFIER_KEY

_LONGEST_LABEL = 500
_NO_QUANTISATION = "jetson-inference cannot build a model with Q/DQ nodes, since it turns INT8 on only to calibrate"
_WITHOUT_QUANTISATION = "use the float model, which it runs in half precision, or a program that loads an engine"
_CRASH = "on TensorRT 10 (JetPack 6.1 and later) jetson-inference ends in a segmentation fault with every model"
_PATCH = "apply its pull request 1925 with `git pull origin pull/1925/head`, and build it again"


class Scores(NamedTuple):
    name: str
    axis: int = 1  # That of the classes.


class JetsonProgram(Consumer):
    builds_in_half = True
    driver = Driver.SWITCH
    python_class: str
    input_name = "data"
    output_flags: ClassVar[dict[str, str]]  # For each output that it looks for, the flag that names another.
    output_shapes: str  # In words.
    output_rank: int  # Without the batch axis.

    def breaches(self, graph: Graph, target: Target | None) -> Iterator[Breach]:
        yield from contracts.one_float_image(graph)
        yield from contracts.float_outputs(graph)
        yield from self._misnamed(graph)
        values, rank = list(graph.named_outputs.values()), self.output_rank
        ranks = {len(value.shape or ()) for value in values}
        if not self.go_together(values) or not ranks <= {rank, rank + 1}:
            yield Breach(f"it reads {self.output_shapes}, and the model gives {values}")
        elif ranks != {rank + 1} and rank > 1:  # A vector is read either way.
            yield Breach(f"it drops the first axis of each output as the batch, and so misreads {values}")
        if quantised_types(graph):
            yield Breach(_NO_QUANTISATION, advice=_WITHOUT_QUANTISATION)
        if target is not None and _needs_patch(target):
            yield Breach(_CRASH, Severity.NOTE, advice=_PATCH)

    def go_together(self, outputs: list[Value]) -> bool:
        return True

    def launch_flags(self, request: Request) -> list[str]:
        return []

    def launch(self, request: Request, wrapped: Wrapped, fitted: Fitted) -> Launch:
        """For the shell and for Python. `argv` works in every release of the bindings."""
        if any(settings.precision is EnginePrecision.QUANTISED for settings in fitted.settings):
            raise UsageError(f"{_NO_QUANTISATION}; {_WITHOUT_QUANTISATION}")
        flags = [f"--model={MODEL_FILE}", f"--labels={LABELS_FILE}", *self.launch_flags(request)]
        in_python = f"# In Python: net = jetson.inference.{self.python_class}(argv={flags})"
        notes = [f"{_CRASH}; {_PATCH}"] if _needs_patch(request.target) else []
        return Launch(commands=[f"{self.name} {' '.join(flags)} csi://0", in_python], notes=notes)

    def _misnamed(self, graph: Graph) -> Iterator[Breach]:
        expected, outputs = self.output_flags, graph.named_outputs
        if len(graph.inputs) == 1 and (name := graph.inputs[0].name) != self.input_name:
            yield Breach(f"it looks for an input '{self.input_name}', so '{name}' has to be named with --input-blob")
        if not expected.keys() <= outputs.keys():
            yield Breach(
                f"it looks for {' and '.join(expected)}, so of {', '.join(outputs)} the right ones have to "
                f"be named with {' and '.join(expected.values())}"
            )
        if len(outputs) > len(expected):
            yield Breach(
                f"it gives memory to {len(expected)} of the {len(outputs)} outputs; the others cause an "
                "illegal memory access"
            )


class JetsonClassifier(JetsonProgram):
    """A program that reads one output of class scores, be it for the picture or for each pixel."""

    kind: str  # What its models are called.
    usual_size: Size
    wanted_scores: str  # In words.

    @abstractmethod
    def score_outputs(self, facts: ModelFacts) -> list[Scores]:
        """Those that could hold the class scores."""

    @abstractmethod
    def emit_scores(self, op: Builder, scores: Value, axis: int) -> Value:
        """The scores as the program reads them."""

    @abstractmethod
    def expected_scores(self, scores: Value, axis: int, computed: Array) -> Array:
        """What `emit_scores` makes of them, in NumPy."""

    def family(self, scores: Value, facts: ModelFacts) -> Family:
        return Family(self.kind, IMAGENET)

    def wrap(self, request: Request) -> Wrapped:
        pictures, model, vision = request.pictures, request.image_model(self.usual_size), request.options.vision
        chosen, (batch_axis, notes) = self._scores(model), choose_batch_axis(request)
        name, axis = chosen
        scores = model.graph.named_outputs[name]
        family = Family(self.kind, IMAGENET) if CLASSIFIER_KEY in model.metadata else self.family(scores, model.facts)
        classes, wanted = scores.size(axis), vision.preparation(family.preparation, model.image)
        names = class_names(vision.labels, model.metadata, classes)
        wrapper, (output_name,) = Wrapper(model), self.output_flags
        wrapper.feed(self.input_name, given=IMAGENET, wanted=wanted)
        output = self.emit_scores(wrapper.op, wrapper.outputs[name], axis)
        output = output if batch_axis else wrapper.op.squeeze(output, [0])
        return Wrapped(
            source=wrapper.finish({output_name: output}, {CLASSIFIER_KEY: '{"version": 1}'}),
            recognised=f"{family.title}, {classes} classes",
            labels=names or numbered_names(classes),
            preparation=IMAGENET,
            check=partial(self._check, original=model, scores=chosen, wanted=wanted, pictures=pictures),
            notes=notes + notes_on_defaults(names, wanted),
        )

    def files(self, request: Request, wrapped: Wrapped) -> dict[str, bytes]:
        return {LABELS_FILE: jetson_labels_file(wrapped.labels)}

    def _scores(self, model: ImageModel) -> Scores:
        facts, outputs = model.facts, model.graph.named_outputs
        if layout := layout_in(facts):
            raise UsageError(
                f"this is not {self.kind} but a detector ({layout}): {layout.evidence}; use --for detectnet"
            )
        fitting = [found for found in self.score_outputs(facts) if outputs[found.name].dtype in dtypes.FLOATS]
        if len(fitting) != 1:
            choices = (
                node for output in outputs.values() for node in tracing.last_nodes(output) if node.op == "ArgMax"
            )
            before = "".join(f" {node.inputs[0].name}, before its ArgMax" for node in islice(choices, 1))
            raise UsageError(
                f"{self.name} needs one float output {self.wanted_scores}, and the model has "
                f"{list(outputs.values())}; choose with --outputs{before}"
            )
        return fitting[0]

    def _check(
        self, fitted: Source, *, original: ImageModel, scores: Scores, wanted: Preparation, pictures: list[Path]
    ) -> BoxReport:
        (name, axis), (output_name,) = scores, self.output_flags
        before, after, through = original.runner(), open_runner(fitted), f"through {self.name}'s pre-processing"
        for picture in map(read_picture, pictures) if pictures else [noise_picture(*original.size)]:
            own, fed = (preprocess(picture, original.size, replace(p, fit=Fit.NEAREST)) for p in (wanted, IMAGENET))
            right, got = original.run(before, own)[name].astype(np.float32), after.run({self.input_name: fed})
            if not np.isfinite(right).any():
                reason = "the original's scores are all NaN or infinite, so nothing was proved"
                return BoxReport(Status.INCONCLUSIVE, reason)
            right = self.expected_scores(original.graph.named_outputs[name], axis, right)
            difference = compare(output_name, right, got[output_name].reshape(right.shape), HALF_TOLERANCE, [])
            if difference.verdict is not Verdict.EQUAL:
                return BoxReport(Status.MISMATCH, f"{through}, '{output_name}' {difference.detail}")
        basis = counted(len(pictures), "picture") if pictures else "one generated picture"
        return BoxReport(reason=f"the scores agree with the original's {through}, on {basis}", pictures=len(pictures))


def _needs_patch(target: Target) -> bool:
    return any(line.version and line.version >= (10, 0) for line in target.lines)


def choose_batch_axis(request: Request) -> tuple[bool, list[str]]:
    """Whether the outputs keep theirs, and a note if they do not."""
    if request.options.batch_axis is not False:
        return True, []
    return False, ["the outputs have no batch axis, so only a jetson-inference that was changed for that reads them"]


def jetson_labels_file(labels: list[str]) -> bytes:
    return b"".join(_label(name) + b"\n" for name in labels)


def _label(name: str) -> bytes:
    label = name.encode()[:_LONGEST_LABEL].decode(errors="ignore").encode()
    # Such a line would be split as a WordNet id and a name.
    is_misread = label.startswith(b"n") and label[9:10] == b" " and not label[1:9].isdigit()
    return label[:9] + b"_" + label[10:] if is_misread else label
