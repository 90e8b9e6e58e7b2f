"""What a report page shows beyond a result's own fields. It is gathered while the graphs and files still exist."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element

from onnxfit.backends.layers import compare_layers, plot_of
from onnxfit.backends.outputs import usual_tolerance
from onnxfit.backends.subject import Subject
from onnxfit.data.samples import Sample
from onnxfit.errors import UsageError
from onnxfit.files.atomic import staging_folder
from onnxfit.files.facts import operator_counts
from onnxfit.files.read import Source
from onnxfit.graph.node import Graph, Node, node_label
from onnxfit.passes.diagnostics import Diagnostic, grouped
from onnxfit.pipeline.check import obstacles_by_release
from onnxfit.pipeline.options import FitOptions
from onnxfit.pipeline.state import Fitting
from onnxfit.report.drawing import neighbourhood
from onnxfit.rewrite.rule import Severity
from onnxfit.verify.stand_ins import infer_all

MOST_DRAWN = 40
_MOST_PLOTTED = 120
Key = tuple[str | None, str | None]  # A node's operator and label.


@dataclass
class Figures:
    drawings: dict[Key, dict[str, Element]] = field(default_factory=dict)  # By caption.
    operators: dict[str, dict[str, int]] = field(default_factory=dict)  # By column.
    obstacles: dict[str, dict[str, Counter[str]]] = field(default_factory=dict)  # By column and release.
    plot: bytes | None = None

    def of_fit(self, state: Fitting, findings: list[Diagnostic]) -> None:
        """An observer of `fit`."""
        options = state.options
        options.progress("drawing the report")
        self.draw(state, findings)
        self.describe("Original", state.job.source, options)
        if state.fitted:
            self.describe("Result", state.fitted, FitOptions(plugins=options.plugins))
            if state.baseline and state.samples:
                self.trace(state.baseline.repaired, state.fitted, state.samples[0], half=bool(state.precision))

    def draw(self, state: Fitting, findings: list[Diagnostic]) -> None:
        """An observer that draws the nodes behind the findings, before and after they were rewritten."""
        job = state.job
        firsts = [group[0] for group in grouped(findings) if group[0].node]
        wanted = [finding for finding in firsts if (finding.op_type, finding.node) not in self.drawings]
        if not wanted or len(self.drawings) >= MOST_DRAWN:
            return
        original = job.source.load()
        with suppress(Exception):  # The file may be too broken for shapes, and is then drawn without them.
            infer_all(original)
        old, new = _by_origin(original.graph), _by_origin(job.model.graph)
        for finding in wanted[: MOST_DRAWN - len(self.drawings)]:
            if before := old.get(key := (finding.op_type, finding.node), [])[:1]:
                shown = {"Before": neighbourhood(before, "bad" if finding.severity is Severity.ERROR else "doubt")}
                if finding.fixed:
                    shown |= {"After": neighbourhood(new[key], "good")} if key in new else _gap(before[0], new)
                self.drawings[key] = shown

    def describe(self, column: str, source: Source, options: FitOptions | None = None) -> None:
        """With `options`, also the obstacles on each release."""
        self.operators[column] = operator_counts(source)
        if options is not None:
            self.obstacles[column] = obstacles_by_release(source, options)

    def trace(self, before: Source, after: Source, sample: Sample, half: bool) -> None:
        tolerance = usual_tolerance(half)
        with staging_folder(None) as folder, suppress(UsageError):  # A model with plugins does not run.
            first = Subject(before, folder / "before")
            second = Subject(after, folder / "after", backend="half" if half else "onnxruntime")
            if rows := compare_layers(first, second, sample, tolerance, _MOST_PLOTTED):
                self.plot = plot_of(rows, None, f"The result against the original, on {sample.label}")


def _by_origin(graph: Graph) -> dict[Key, list[Node]]:
    nodes: dict[Key, list[Node]] = defaultdict(list)
    for node in graph.walk():
        if node.origin is not None and (node.op != "Constant" or node.origin.op_type == "Constant"):
            nodes[node.origin.op_type, node_label(node.origin)].append(node)
    return dict(nodes)


def _gap(gone: Node, new: dict[Key, list[Node]]) -> dict[str, Element]:
    """Where a node was folded away, what stands in place of its nearest reader."""
    readers = [gone]
    for node in readers:
        if node.origin is not None and (found := new.get((node.origin.op_type, node_label(node.origin)))):
            return {"After: the node is gone, and this is what it led to": neighbourhood(found[-1:], "plain")}
        readers += [r for value in node.outputs for r in value.consumers if r not in readers and len(readers) < 200]
    return {}
