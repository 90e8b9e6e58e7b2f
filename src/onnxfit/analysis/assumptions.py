"""What a result needs of its inputs, beyond what the original needs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from onnxfit.analysis.emptiness import misread_if_zero, positive_lengths
from onnxfit.analysis.preconditions import emptying_symbols
from onnxfit.backports import StrEnum
from onnxfit.graph import dim
from onnxfit.graph.dim import Dim
from onnxfit.graph.node import Graph, Node
from onnxfit.graph.value import Value
from onnxfit.targets.releases import Target


class Need(StrEnum):
    NOT_EMPTY = "not-empty"  # The axis has at least one element.
    EQUAL_LENGTHS = "equal-lengths"  # The axis is as long as every other input axis of its name.
    AT_MOST = "at-most"  # The lengths that the tensor holds, or is computed from, do not exceed the bound.
    EITHER_BRANCH = "either-branch"  # Both branches of the If that makes the tensor can run, whichever it takes.
    FINITE = "finite"  # The tensor holds no infinity and no NaN.
    FULL_SLICE = "full-slice"  # The bounds of the Slice that makes the tensor lie within its axis.
    WITHIN = "within"  # No element of the tensor is larger in size than the bound.


@dataclass(frozen=True)
class Assumption:
    """`tensor` is an input or a tensor inside the model. `rule` and `node` say which rewrite relies on it.

    With no rule, it is the target that does.
    """

    need: Need
    tensor: str
    axis: int | None = None
    bound: int | None = None
    rule: str = ""
    node: str | None = None
    _length: Dim | None = field(default=None, compare=False, repr=False)

    @property
    def length(self) -> Dim | None:
        """The axis's length, in the symbols of the model's inputs."""
        return self._length


def of_the_target(graph: Graph, target: Target) -> Iterator[Assumption]:
    """What an engine needs of the dynamic input axes, and the model itself does not."""
    first: dict[str, Dim] = {}
    for value in graph.inputs:
        entries = value.declared.type.tensor_type.shape.dim if value.declared else ()
        for axis, (entry, size) in enumerate(zip(entries, value.shape or ())):
            if not target.takes_empty and not isinstance(size, int):
                yield Assumption(Need.NOT_EMPTY, value.name, axis, _length=size)
            if target.ties_names and entry.dim_param and first.setdefault(entry.dim_param, size) != size:
                yield Assumption(Need.EQUAL_LENGTHS, value.name, axis, _length=size)


def newly_filled(old: Iterable[Node], new: Sequence[Node], tensors: Iterable[Value]) -> Iterator[Assumption]:
    """The axes that some nodes need to be filled, where the nodes that they replace did not.

    Each is named by the first of `tensors` that has it, or else by a result of the new nodes.
    """
    wanted = _needs(new)
    if wanted:
        wanted -= _needs(old)
    yield from _named(wanted, tensors)
    # A symbol that none of `tensors` has stands for a length that inference lost track of, and not for a need.
    merged: set[str | Dim] = {cause for cause in wanted if not isinstance(cause, str)}
    yield from _named(merged, (value for node in new for value in node.outputs))


def not_empty(sizes: Iterable[Dim], tensors: Iterable[Value]) -> Iterator[Assumption]:
    """That none of these lengths is 0. Each is named by the first of `tensors` that has it."""
    open_sizes = (size for size in sizes if not isinstance(size, int) and not dim.at_least(size, 1))
    return _named({cause for size in open_sizes for cause in _causes_of_emptiness(size)}, tensors)


def _named(wanted: set[str | Dim], tensors: Iterable[Value]) -> Iterator[Assumption]:
    """Takes the causes that it names out of `wanted`."""
    for value in tensors if wanted else ():
        for axis, size in enumerate(value.shape or ()):
            if found := wanted.intersection(_causes_of_emptiness(size)):
                wanted -= found
                yield Assumption(Need.NOT_EMPTY, value.name, axis, _length=size)


def _needs(nodes: Iterable[Node]) -> set[str | Dim]:
    sizes = (size for node in nodes for size in (*positive_lengths(node), *misread_if_zero(node)))
    return {cause for size in sizes for cause in _causes_of_emptiness(size)}


def _causes_of_emptiness(size: Dim) -> list[str | Dim]:
    """The symbols that empty it, and each factor that can be 0 although none of those is."""
    symbols = emptying_symbols(size)
    return [*symbols, *(factor for factor in dim.factors(size) if _can_be_empty(factor, filled=symbols))]


def _can_be_empty(size: Dim, filled: list[str]) -> bool:
    """Unless it is proved not to be: `n - 1` is empty for a short input, `8 - n` for a long one, `n + m` for two."""
    raised: dict[str, Dim] = {name: dim.symbol(name, 1, name.high) for name in dim.symbols(size) if name in filled}
    try:
        return not dim.at_least(dim.substituted(size, raised), 1)
    except (ArithmeticError, ValueError):
        return False
