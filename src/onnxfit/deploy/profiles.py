"""The optimization profile: the least, the usual and the greatest size of each dynamic input."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from onnxfit.analysis.dependence import shape_inputs
from onnxfit.data.samples import Sample
from onnxfit.errors import UsageError
from onnxfit.graph.dim import Sym
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Unknown, Value
from onnxfit.runtimes.base import Feeds
from onnxfit.runtimes.tensorrt import Range, spanning
from onnxfit.verify.samples import Generator, Sizes
from onnxfit.verify.sizes import SizeSearch

KINDS = ("min", "opt", "max")
Asked = Sequence[Mapping[str, list[int]]]  # For each of KINDS, lengths by input.


@dataclass(frozen=True)
class Profile:
    shapes: dict[str, Range]
    values: dict[str, Range]  # Of the inputs that hold a shape.
    guessed: list[str]  # Inputs with an axis that neither an option nor a sample spoke of.

    @property
    def ranges(self) -> dict[str, Range]:
        return self.shapes | self.values

    def warning(self) -> list[str]:
        return [unasked_note({name: self.ranges[name] for name in self.guessed})] if self.guessed else []

    def require(self, sample: Sample) -> None:
        for name, (least, _, most) in self.ranges.items():
            given = self.lengths(name, sample.feeds)
            if not all(low <= length <= high for low, length, high in zip(least, given, most)):
                raise UsageError(
                    f"{sample.label} has '{name}' at {spelled(given)}, outside {spelled(least)} to {spelled(most)}"
                )

    def lengths(self, name: str, feeds: Feeds) -> list[int]:
        return feeds[name].reshape(-1).tolist() if name in self.values else list(feeds[name].shape)


def spelled(lengths: Sequence[int]) -> str:
    return "x".join(map(str, lengths))


def unasked_note(ranges: Mapping[str, Range]) -> str:
    spans = {name: dict.fromkeys([spelled(least), spelled(most)]) for name, (least, _, most) in ranges.items()}
    sizes = ", ".join(f"{name}:{' to '.join(span)}" for name, span in spans.items())
    return f"no sizes were given, so the engine takes only {sizes}; see --min-shapes, --opt-shapes and --max-shapes"


def choose(graph: Graph, asked: Asked, samples: list[Sample], batch_size: int | None = None) -> Profile:
    """Axes that share a name share a range. What the options leave open comes from the samples.

    With `batch_size`, a dynamic first axis runs from 1 to that.
    """
    holders = [value.name for value in shape_inputs(graph)]
    sizes = [_sizes(graph, kind, given, holders) for kind, given in zip(KINDS, asked)]
    dynamic = [value for value in graph.inputs if not value.is_static or value.name in holders]
    if not dynamic:
        return Profile({}, {}, [])
    least, usual, most = sizes
    for first in (value.dims[0] for value in dynamic) if batch_size else ():
        if isinstance(first, Sym):
            least.setdefault(first, 1)
            most.setdefault(first, max(batch_size or 1, usual.get(first, 1), least[first]))
    seen_shapes, seen_values = spanning([sample.feeds for sample in samples] or [_generated(graph)])
    profile = Profile({}, {}, [])
    for value in dynamic:
        if value.name in holders:
            given = [shapes.get(value.name) for shapes in asked]
            options = [[None if row is None else row[index] for row in given] for index in range(value.count)]
            into, seen = profile.values, seen_values[value.name]
        else:
            options = [[size if isinstance(size, int) else known.get(size) for known in sizes] for size in value.dims]
            into, seen = profile.shapes, seen_shapes[value.name]
        axes = [_completed(value, option) or fallback for option, fallback in zip(options, zip(*seen))]
        into[value.name] = [list(row) for row in zip(*axes)]
        if not samples and [None] * 3 in options:
            profile.guessed.append(value.name)
    return profile


def corners(graph: Graph, profile: Profile) -> Iterator[Sample]:
    """Generated inputs at the usual, the greatest and the least sizes."""
    generator = Generator(graph)
    for kind, style in (("opt", "unit"), ("max", "signed"), ("min", "unit")):
        rows = {name: span[KINDS.index(kind)] for name, span in profile.ranges.items()}
        feeds = generator.feeds(_sizes(graph, kind, rows, list(profile.values)), style)
        for name in profile.values:
            feeds[name].flat[:] = rows[name]
        if kind != "min" or any(span[0] not in span[1:] for span in profile.ranges.values()):
            yield Sample(f"generated values at the {kind} size", feeds)


def _generated(graph: Graph) -> Feeds:
    try:
        generator = Generator(graph)
        return generator.feeds(next(generator.first_sizes()), "unit")
    except Unknown as reason:
        raise UsageError(f"no profile can be made: {reason}") from reason


def _sizes(graph: Graph, kind: str, given: Mapping[str, list[int]], holders: list[str]) -> Sizes:
    sizes: dict[Sym, int] = {}
    leaders = SizeSearch(graph).leaders  # The first axis of each name.
    for value in (value for value in graph.inputs if value.name in given):
        lengths, where = given[value.name], f"--{kind}-shapes gives '{value.name}' as {spelled(given[value.name])}"
        if value.name in holders:
            if len(lengths) != value.count:
                raise UsageError(f"{where}; it holds a shape, so give its {value.count} values")
            continue
        if value.shape is None or len(lengths) != value.rank:
            raise UsageError(f"{where}, and the model takes {value}")
        for size, length in zip(value.dims, lengths):
            if isinstance(size, int) and size != length:
                raise UsageError(f"{where}, and the model takes {value}; `onnxfit edit` can make an axis dynamic")
            if isinstance(size, Sym) and sizes.setdefault(leader := leaders[size], length) != length:
                raise UsageError(f"{where}, and another input has the axis '{leader}' at {sizes[leader]}")
    return {size: sizes[leader] for size, leader in leaders.items() if leader in sizes}


def _completed(value: Value, given: Sequence[int | None]) -> tuple[int, ...] | None:
    least, usual, most = given
    usual = next((length for length in (usual, most, least) if length is not None), None)
    if usual is None:
        return None
    span = usual if least is None else least, usual, usual if most is None else most
    if sorted(span) != list(span):
        raise UsageError(f"an axis of '{value.name}' has min, opt and max {span}, which do not rise")
    return span
