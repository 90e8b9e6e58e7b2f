"""Applies rules until none has anything to propose."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

from onnxfit.errors import OnnxfitError
from onnxfit.graph import edit
from onnxfit.graph.node import Graph, Node
from onnxfit.graph.value import Unknown, Value
from onnxfit.rewrite.available import Available
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.journal import Journal, Observation
from onnxfit.rewrite.rule import ANY, RULES, Effect, Finding, Refusal, Results, Rule, Severity, Stage

INTERNAL_ERROR = "internal error"
_MOST_SWEEPS = 25
_MOST_NESTED_REWRITES = 200


class Driver:
    def __init__(
        self,
        context: Context,
        skip: frozenset[str] = frozenset(),
        apply: frozenset[str] = frozenset(),
        extra: Sequence[Rule] = (),
    ) -> None:
        self.context = context
        self.journal = Journal()
        self._disabled = skip | {rule.name for rule in RULES.values() if rule.effect is Effect.GUESS} - apply
        self._rules_for = cache(partial(_rules_for, [*RULES.values(), *extra]))
        self._only: Callable[[Node], bool] | None = None

    def repair_model(self, stage: Stage) -> list[Observation]:
        """Run the rules about the whole model, and return what they could not repair."""
        remaining = []
        for rule in self._rules_for("", (stage,)):
            for finding in list(rule.function(self.context)):
                observation = Observation(rule, finding, finding.node)
                if finding.repair is None or rule.name in self._disabled:
                    remaining.append(observation)
                    continue
                finding.repair()
                self.journal.applied.append((rule, finding.node.origin if finding.node else None))
                if stage in (Stage.STRUCTURE, Stage.VALIDITY, Stage.DECLARATIONS):
                    self.journal.repaired.append(observation)
                elif stage is Stage.LOWER:
                    self.journal.remarks[rule.name, finding.advice] = None
        return remaining

    def run(self, *stages: Stage, only: Callable[[Node], bool] | None = None) -> None:
        self._only = only
        for _ in range(_MOST_SWEEPS):
            done = len(self.journal.applied)
            self._sweep(self.context.model.graph, stages, None)
            if len(self.journal.applied) == done:
                break
        edit.prune(self.context.model.graph)

    def would_simplify(self, rule_name: str) -> bool:
        """Whether a simplification has anything to propose. Nothing changes."""
        rule = RULES[rule_name]
        for node in self.context.model.graph.walk() if rule_name not in self._disabled else ():
            with suppress(Unknown):
                if node.op in rule.ops and rule.function(node, Builder(self.context, node)) is not None:
                    return True
        return False

    def diagnose(self, *stages: Stage) -> list[Observation]:
        """What the rules find in the model as it stands. Nothing changes."""
        graph = self.context.model.graph
        self.context.inference.graph(graph)
        found = [
            Observation(rule, finding, finding.node)
            for rule in self._rules_for("", stages)
            if rule.stage is Stage.LOWER
            for finding in rule.function(self.context)
        ]
        for node in graph.walk():
            causes: dict[str, Observation] = {}
            for rule, finding in self._findings(node, stages):
                cause = finding.limit.key if finding.limit else finding.message
                # Several rules may see one obstacle. The first that has a way around it speaks for them.
                if cause not in causes or (finding.fix and not causes[cause].finding.fix):  # type: ignore[union-attr]
                    causes[cause] = Observation(rule, finding, node, self._refusal(rule, node))
                elif refusal := self.journal.refusals.get((rule, node)):
                    causes[cause].refusal = refusal  # Later rules are more general, so theirs is the final reason.
            found += causes.values()
        return found

    def _refusal(self, rule: Rule, node: Node) -> str:
        if rule.name in self._disabled and rule.effect is not Effect.GUESS:
            return f"the rule {rule.name} was skipped"
        return self.journal.refusals.get((rule, node), "")

    def _sweep(self, graph: Graph, stages: tuple[Stage, ...], outer: Available | None) -> None:
        """Visit the nodes in order. What a rule emits is visited next, so it is checked and lowered in its turn."""
        available = Available(outer, graph.nodes)
        for value in graph.inputs:
            available.offer_value(value)
        pending, kept = graph.nodes[::-1], []
        while pending:
            node = pending.pop()
            available.ahead.pop(node, None)
            if not node.alive:
                continue
            if node.stale:
                self.context.inference.node(node)
            decided = node.op == "If" and node.input(0).is_constant  # Its dead branch need not make sense.
            if node.subgraphs and not decided:
                self._sweep_bodies(node, stages, available)
            self.context.available = available
            emitted = self._rewrite(node, stages)
            if emitted is not None:
                pending += reversed(emitted)
                continue
            if decided:
                self._sweep_bodies(node, stages, available)
            kept.append(node)
            available.offer_node(node)
        graph.nodes = kept

    def _sweep_bodies(self, node: Node, stages: tuple[Stage, ...], available: Available) -> None:
        for body in node.subgraphs:
            self._sweep(body, stages, available)
        self.context.inference.node(node)

    def _rewrite(self, node: Node, stages: tuple[Stage, ...]) -> list[Node] | None:
        if node.depth > _MOST_NESTED_REWRITES or (self._only and not self._only(node)):
            return None
        builder = Builder(self.context, node)
        for rule in self._rules_for(node.op, stages):
            if rule.name in self._disabled:
                continue
            if builder.nodes or builder.replacements or builder.remarks:
                builder = Builder(self.context, node)
            try:
                if self._try(rule, node, builder):
                    return builder.nodes
            except (Unknown, Refusal) as reason:
                if rule.stage is not Stage.SIMPLIFY:
                    self.journal.refusals[rule, node] = str(reason)
            except OnnxfitError:
                raise
            except Exception as error:  # A malformed node must not cost the user the rest of the report.
                self.journal.refusals[rule, node] = text = f"{INTERNAL_ERROR}: {type(error).__name__}: {error}"
                self.journal.remarks[rule.name, f"not applied to a {node.op} node after an {text}"] = None
        return None

    def _try(self, rule: Rule, node: Node, builder: Builder) -> bool:
        if rule.stage is Stage.SIMPLIFY:
            results = rule.function(node, builder)
            # Inlining a branch moves nodes that were there already.
            if results is None or not (node.subgraphs or all(map(self._is_legal, builder.nodes))):
                return False
            self._commit(rule, node, builder, results)
            return True
        finding = rule.function(node, self.context)
        if finding is None or finding.fix is None:
            return False
        self._commit(rule, node, builder, finding.fix(builder))
        if rule.stage is Stage.VALIDITY:
            self.journal.repaired.append(Observation(rule, finding, node))
        return True

    def _is_legal(self, node: Node) -> bool:
        """Simplification never brings in what lowering would have to take out again."""
        if all(value.is_constant for value in node.outputs):
            return True
        findings = self._findings(node, (Stage.USER, Stage.LOWER))
        return all(finding.in_place or finding.severity is Severity.NOTE for _, finding in findings)

    def _findings(self, node: Node, stages: tuple[Stage, ...]) -> Iterator[tuple[Rule, Finding]]:
        for rule in self._rules_for(node.op, stages):
            try:
                finding = rule.function(node, self.context)
            except Unknown as reason:
                finding = Finding(f"it could not be checked: {reason}", severity=Severity.NOTE)
            except OnnxfitError:
                raise
            except Exception as error:
                finding = Finding(f"it looks malformed ({INTERNAL_ERROR}: {type(error).__name__}: {error})")
            if finding is not None:
                yield rule, finding

    def _commit(self, rule: Rule, node: Node, builder: Builder, results: Results) -> None:
        values: Sequence[Value | None] = [results] if isinstance(results, Value) else results
        leaving = {old.producer for old, _ in builder.replacements}
        for index, old in enumerate(node.outputs):
            if (index >= len(values) or not values[index]) and not leaving.issuperset(old.consumers):
                raise Refusal("an output that is in use has no equivalent")
        pairs = [(old, new) for old, new in zip(node.outputs, values) if old and new] + builder.replacements
        if rule.stage is not Stage.VALIDITY:
            for old, new in pairs:
                _require_agreement(old, new, Refusal if rule.stage is Stage.USER else AssertionError)
        for emitted in builder.nodes:
            edit.attach(emitted)
        for old, new in pairs:
            _inherit(old, new, builder, keep_shape=rule.stage is not Stage.VALIDITY)
            edit.redirect(old, new)
        for dead in [node, *(old.producer for old, _ in builder.replacements), *reversed(builder.nodes)]:
            if dead:
                edit.remove_if_unused(dead)
        self.journal.applied.append((rule, node.origin))
        self.journal.remarks.update(dict.fromkeys((rule.name, text) for text in builder.remarks))


def _rules_for(rules: list[Rule], op: str, stages: tuple[Stage, ...]) -> list[Rule]:
    """The rules for an operator, or for the whole model if `op` is empty."""
    chosen = [rule for rule in rules if (op in rule.ops or ANY in rule.ops if op else not rule.ops)]
    chosen = [rule for rule in chosen if rule.stage in stages]
    return sorted(chosen, key=lambda rule: (stages.index(rule.stage), rule.rank, rule.name))


def _require_agreement(old: Value, new: Value, failure: type[Exception]) -> None:
    """A last guard against a wrong rule, which holds with verification switched off too."""
    shapes_differ = (
        old.shape is not None
        and new.shape is not None
        and (
            len(old.shape) != len(new.shape)
            or any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(old.shape, new.shape))
        )
    )
    if shapes_differ or (old.dtype and new.dtype and old.dtype != new.dtype):
        raise failure(f"the rewrite would turn {old} into {new}")


def _inherit(old: Value, new: Value, builder: Builder, keep_shape: bool) -> None:
    """A value made for the occasion takes the place of the old one under its name."""
    maker = new.producer
    if not new.generated or (maker is not None and maker not in builder.nodes) or (maker is None and new.uses):
        return
    if maker is None and new.tensor is None:
        return
    new.name, new.generated, new.span = old.name, old.generated, new.span or old.span
    if maker is not None:
        new.declared = old.declared
        if old.producer and old.producer.name:
            maker.name = old.producer.name
        if keep_shape and new.shape is None:
            new.shape = old.shape
