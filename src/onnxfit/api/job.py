"""One model on its way to one target. `check`, `fix` and `simplify` all go through here, so they cannot disagree."""

from functools import cached_property

from onnx import NodeProto

from onnxfit.analysis.assumptions import of_the_target
from onnxfit.api import pins
from onnxfit.api.options import Options
from onnxfit.errors import UsageError
from onnxfit.files.checker import checker_complaint
from onnxfit.files.encode import encode_model
from onnxfit.files.read import Source
from onnxfit.graph import edit
from onnxfit.graph.node import Node
from onnxfit.graph.schema import OLDEST_OPSET
from onnxfit.graph.value import Value
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.driver import Driver
from onnxfit.rewrite.finalize import finalize
from onnxfit.rewrite.journal import Observation
from onnxfit.rewrite.rule import RULES, Effect, ModelFinding, Severity, Stage
from onnxfit.rewrite.user_rules import for_driver
from onnxfit.runtimes.base import Feeds
from onnxfit.surgery.bindings import restate_outputs
from onnxfit.surgery.cuts import Point, choose_outputs
from onnxfit.targets.releases import Target, no_target, onnxruntime
from onnxfit.verify.baseline import REPAIRED, Baseline
from onnxfit.verify.samples import Sample
from onnxfit.verify.user_inputs import load_samples

_LOWERING_OPSET = 11  # The oldest with the operators that most rewrites are made of.
_FUSIONS = (("fuse-layer-norm", "LayerNormalization", 17), ("fuse-gelu", "Gelu", 20))


def has_error(observations: list[Observation]) -> bool:
    return any(observation.finding.severity is Severity.ERROR for observation in observations)


class Job:
    def __init__(self, source: Source, target: Target, options: Options) -> None:
        self.source, self.target, self.options = source, target, options
        self.model = source.load()
        self._own_opset = self.model.opset if self.model.opset >= OLDEST_OPSET else _LOWERING_OPSET
        self.context = Context(self.model, target, self._own_opset, source.nbytes, options.plugins)
        self.driver = Driver(self.context, options.skip, options.apply, for_driver(options.rules))
        self.given: list[Sample] = []
        self.pinned: Feeds = {}
        if options.opset is not None and not OLDEST_OPSET <= options.opset <= target.opset:
            raise UsageError(f"--opset has to be from {OLDEST_OPSET} to {target.opset} for {target.title}")

    @property
    def is_altered(self) -> bool:
        return any(seen.finding.severity is not Severity.NOTE for seen in self.driver.journal.repaired)

    def repair(self) -> list[Observation]:
        """Make the model valid and apply the user's pins. Returns what is still wrong with it."""
        driver, options = self.driver, self.options
        if has_error(remaining := driver.repair_model(Stage.STRUCTURE)):
            return remaining
        graph = self.model.graph
        edit.prune(graph)
        pins.pin_shapes(graph, options.input_shapes)
        self.pinned = pins.pin_values(self.context, options.set_inputs)
        self._infer_afresh()
        if options.outputs or options.drop_outputs:
            choose_outputs(graph, [Point(name) for name in options.outputs], [], options.drop_outputs)
            edit.prune(graph)
            graph.inputs = [value for value in graph.inputs if value.uses]
        left_out = frozenset(declared.name for declared in self.source.skeleton.graph.input) - {
            x.name for x in graph.inputs
        }
        self.given = load_samples(options.inputs, graph.inputs, left_out, options.images)
        self.context.given, self.context.pinned = [sample.feeds for sample in self.given], self.pinned
        for sample in self.given:
            self.context.seen_shapes.append({name: array.shape for name, array in sample.feeds.items()})
        repairs = len(driver.journal.applied)
        remaining += driver.repair_model(Stage.VALIDITY)
        if len(driver.journal.applied) > repairs:
            self._infer_afresh()
        faults = driver.diagnose(Stage.VALIDITY)
        if any(fault.finding.fix for fault in faults if not isinstance(fault.finding, ModelFinding)):
            driver.run(Stage.VALIDITY)
            driver.run(Stage.LOWER, only=self._is_foreign)
            self._infer_afresh()
            faults = driver.diagnose(Stage.VALIDITY)
        if options.input_shapes or options.set_inputs:
            restate_outputs(graph)
        remaining += faults + driver.repair_model(Stage.DECLARATIONS)
        return [seen for seen in remaining if seen.finding.severity is not Severity.NOTE]

    def baseline(self) -> Baseline:
        """What the result will be compared with. Call it after `repair` and before `fit`."""
        options, journal = self.options, self.driver.journal
        guessed = [origin for rule, origin in journal.applied if rule.effect is Effect.GUESS]
        recut = bool(options.outputs or options.drop_outputs)
        requested = bool(guessed or recut or options.input_shapes or options.set_inputs)
        description = (
            f"{REPAIRED if self.is_altered else 'the original'}{', changed as you asked' if requested else ''}"
        )
        own = {declared.name for declared in self.source.skeleton.graph.output}
        changed = self._outputs_behind(guessed) | (own ^ self.model.graph.named_outputs.keys())
        return Baseline(
            self.source,
            self.snapshot(),
            self.is_altered or requested,
            self.given,
            self.pinned,
            description,
            for_onnxruntime=onnxruntime() in self.target.members,
            changed_outputs=frozenset(changed),
            is_repaired=self.is_altered,
        )

    def obstacles(self) -> list[Observation]:
        """What stands between the model, as it is now, and the target."""
        self.context.opset = self._result_opset()
        lowering = self.driver.diagnose(Stage.LOWER) if self.target is not no_target() else []
        return self._users_findings() + self._range_findings + lowering

    def fit(self) -> list[Observation]:
        """Simplify and lower. Returns the obstacles that are left."""
        driver, context = self.driver, self.context
        context.opset = self._result_opset()
        lowers, out_of_range = self.target is not no_target(), self._range_findings
        if self.options.rules:
            driver.run(Stage.USER)
        driver.repair_model(Stage.SIMPLIFY)
        driver.run(Stage.USER, Stage.SIMPLIFY)
        if lowers:
            self._raise_opset_for_fusions()
            driver.repair_model(Stage.LOWER)
        if lowers or context.opset != self.model.opset:
            driver.run(Stage.USER, Stage.SIMPLIFY, Stage.LOWER, only=None if lowers else self._is_converted)
        rewrites = len(driver.journal.applied)
        driver.repair_model(Stage.GROWTH)
        if len(driver.journal.applied) > rewrites or (context.opset != self.model.opset and not lowers):
            driver.run(Stage.SIMPLIFY, *[Stage.LOWER] * lowers)
        if self.options.input_shapes or self.options.set_inputs:
            restate_outputs(self.model.graph)
        if self.target.is_tensorrt:
            self.spell()
        driver.repair_model(Stage.DECLARATIONS)
        driver.journal.assumptions.update(dict.fromkeys(of_the_target(self.model.graph, self.target)))
        if not lowers and not any(map(self._is_foreign, self.model.graph.walk())):
            return self._users_findings() + driver.journal.warnings
        remaining = [
            seen for seen in driver.diagnose(Stage.LOWER) if lowers or (seen.node and self._is_foreign(seen.node))
        ]
        for seen in remaining:
            if seen.node and self._is_foreign(seen.node):
                seen.finding.severity = Severity.ERROR
        return self._users_findings() + out_of_range + remaining + driver.journal.warnings

    def spell(self) -> None:
        """The last pass. It lowers too, and does not simplify, so that no cure is undone."""
        self.driver.repair_model(Stage.SPELL)
        self.driver.run(Stage.LOWER, Stage.SPELL)
        self.driver.repair_model(Stage.SPELL)

    def snapshot(self) -> Source:
        finalize(self.model, self.context.opset)
        return Source(encode_model(self.model), self.model.vault, None)

    def checked_snapshot(self) -> tuple[Source, list[Observation]]:
        result = self.snapshot()
        complaint = checker_complaint(result.skeleton, result.vault, self.context.opset, shapes=True)
        if (
            complaint
            and not self.is_altered
            and checker_complaint(self.source.skeleton, result.vault, self._own_opset, shapes=True)
        ):
            # ONNX's shape inference is wrong about some models that run, and was wrong about this one before.
            complaint = checker_complaint(result.skeleton, result.vault, self.context.opset, shapes=False)
        finding = ModelFinding(f"ONNX's checker refuses it: {complaint}")
        return result, [Observation(RULES["foreign-spelling"], finding, None)] if complaint else []

    @cached_property
    def _range_findings(self) -> list[Observation]:
        """Found once, before simplification merges or renames the nodes."""
        return self.driver.repair_model(Stage.RANGES)

    def _outputs_behind(self, origins: list[NodeProto | None]) -> set[str]:
        """The outputs that depend on what became of these nodes of the user's."""
        graph, marked, reached = self.model.graph, set(map(id, origins)), set[Value]()
        for node in graph.nodes if origins else ():
            if any(id(inner.origin) in marked or not reached.isdisjoint(inner.inputs) for inner in node.nested()):
                reached.update(filter(None, node.outputs))
        return {name for name, value in graph.named_outputs.items() if value in reached}

    def _users_findings(self) -> list[Observation]:
        return self.driver.diagnose(Stage.USER) if self.options.rules else []

    def _is_foreign(self, node: Node) -> bool:
        return not self.context.is_in_opset(node)

    def _is_converted(self, node: Node) -> bool:
        return node.proto is None or self._is_foreign(node)

    def _infer_afresh(self) -> None:
        self.context.inference.afresh(self.model.graph)

    def _result_opset(self) -> int:
        own = self.context.opset
        if self.target.is_tensorrt:
            own = max(own, _LOWERING_OPSET)
        return self.options.opset or min(own, self.target.opset)

    def _raise_opset_for_fusions(self) -> None:
        """TensorRT runs these as one layer, and more accurately in half precision, which is worth a newer opset."""
        context = self.context
        for rule, op_type, opset in _FUSIONS if self.target.is_tensorrt and not self.options.opset else ():
            if context.opset < opset <= self.target.opset and op_type in self.target.operators:
                before, context.opset = context.opset, opset
                if not self.driver.would_simplify(rule):
                    context.opset = before
