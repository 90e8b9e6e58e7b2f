"""Chooses lengths for the dynamic axes of a model's inputs."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import TypeAlias

from onnxfit.analysis.demands import Demand, demands_of, length_that_meets
from onnxfit.analysis.infer import is_placeholder
from onnxfit.graph.dim import Sym
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Unknown, Value
from onnxfit.limits import MOST_RUN_BYTES, MOST_SEARCH_BYTES
from onnxfit.verify.memory import peak_bytes

Sizes: TypeAlias = dict[Sym, int]

# A model may need sizes that are large enough or divide evenly, so there are several to try, smallest first.
_IMAGE_SIZES = (64, 128, 224, 256, 320, 384, 512, 640, 32, 8, 16, 4)
_OTHER_SIZES = (8, 16, 64, 128, 256, 512, 576, 1024, 16000, 3, 2, 1)
_MOST_ADJUSTMENTS = 16
_HEADROOM = 4  # A model that needs much at its least size still gets a second one.


def by_symbol(sizes: Sizes) -> dict[str, int]:
    """In the form that `dim.evaluate` takes."""
    return {size.atom: length for size, length in sizes.items() if size.atom}


class SizeSearch:
    """Axes that the file gives one name get one length."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.roles: dict[Sym, str] = {}
        self.leaders: dict[Sym, Sym] = {}  # The first axis of the same name.
        named: dict[str, Sym] = {}
        for value in graph.inputs:
            for axis, size in enumerate(value.dims):
                if isinstance(size, Sym) and size not in self.leaders:
                    name = axis_name(value, axis)
                    leader = self.leaders[size] = named.setdefault(name, size) if name else size
                    self.roles[size] = self.roles.get(leader) or _role(value, axis, size)

    def first(self) -> Iterator[Sizes]:
        if not self.roles:
            yield {}
            return
        any_fits = False
        for sizes in self.workable(self._usual()):
            any_fits = True
            yield sizes
        if not any_fits:
            raise Unknown(f"a run at any size is estimated beyond the limit of {self._limit >> 20:,} MiB")

    def second(self, first: Sizes) -> Iterator[Sizes]:
        """Sizes with every dynamic axis changed, and failing that with only some kinds of axes changed."""
        roles, steps = self.roles, {"batch": 2, "channels": 0, "image": 32, "other": 5}
        choices = [{size: first[size] + steps[role] for size, role in roles.items()}]
        choices.append({size: first[size] * (1 if role == "channels" else 2) for size, role in roles.items()})
        for kind in ("image", "other", "batch"):
            choices.append({size: first[size] * (2 if role == kind else 1) for size, role in roles.items()})
        if first:
            leading = next(iter(first.values()))
            choices.append({size: length + 2 if length == leading else length for size, length in first.items()})
            choices.append({size: max(length // 2, 1) for size, length in first.items()})
        return (sizes for sizes in self.workable(choices, self.limit_beside(first)) if sizes != first)

    def workable(self, choices: Iterable[Sizes], limit: int = 0) -> Iterator[Sizes]:
        """Each choice, after the nearest one that meets the graph's demands; but none that needs too much memory."""
        seen: list[Sizes] = []
        for choice in choices:
            for sizes in (self.adjusted(choice), choice):
                if sizes not in seen:
                    seen.append(sizes)
                    if self.fits(sizes, limit):
                        yield sizes

    def fits(self, sizes: Sizes, limit: int = 0) -> bool:
        peak = peak_bytes(self.graph, by_symbol(sizes))
        return peak <= max(limit, MOST_SEARCH_BYTES) or peak <= self._limit

    def limit_beside(self, known: Sizes) -> int:
        """The memory that other sizes may take, given sizes that ran."""
        return min(_HEADROOM * peak_bytes(self.graph, by_symbol(known)), MOST_RUN_BYTES)

    def adjusted(self, sizes: Sizes, held: Iterable[Sym] = ()) -> Sizes:
        """With the lengths that the graph demands, as far as those can be worked out. `held` axes stay."""
        free, met = [size for size in dict.fromkeys(self.leaders.values()) if size not in held], list[Demand]()
        for _ in range(_MOST_ADJUSTMENTS):
            lengths = by_symbol(sizes)
            unmet = next((demand for demand in self.demands if not demand.holds(lengths)), None)
            better = None if unmet is None else self._meeting(unmet, sizes, free, met)
            if unmet is None or better is None:
                break
            sizes = better
            met.append(unmet)
        return sizes

    def with_length(self, sizes: Sizes, leader: Sym, length: int) -> Sizes:
        return {size: length if self.leaders[size] == leader else old for size, old in sizes.items()}

    def symbols_with(self, sizes: Sizes, leader: Sym, length: int) -> dict[str, int]:
        return by_symbol(self.with_length(sizes, leader, length))

    @cached_property
    def demands(self) -> list[Demand]:
        symbols = {size.atom for size in self.roles}
        return [demand for demand in demands_of(self.graph) if symbols.issuperset(demand.symbols)] if symbols else []

    @cached_property
    def _limit(self) -> int:
        return max(MOST_SEARCH_BYTES, self.limit_beside(self.adjusted(dict.fromkeys(self.roles, 1))))

    def _meeting(self, demand: Demand, sizes: Sizes, free: list[Sym], met: list[Demand]) -> Sizes | None:
        """Changes one axis: the last that helps, and the batch only if no other will do."""
        symbols = demand.symbols
        involved = {leader for size, leader in self.leaders.items() if size.atom in symbols}
        for leader in sorted(free, key=lambda size: (self.roles[size] == "batch", -free.index(size))):
            if leader in involved and (changed := self._solved(demand, sizes, leader)):
                lengths = by_symbol(changed)
                if all(earlier.holds(lengths) for earlier in met):
                    return changed
        return None

    def _solved(self, demand: Demand, sizes: Sizes, leader: Sym) -> Sizes | None:
        near = max(sizes[leader], 1)
        length = length_that_meets(demand, partial(self.symbols_with, sizes, leader), near)
        return None if length is None else self.with_length(sizes, leader, length)

    def _usual(self) -> Iterator[Sizes]:
        if any(self._image_axes(value) > 2 for value in self.graph.inputs):
            # A volume with the sides of a picture has millions of elements.
            yield self._spread({"batch": 1, "channels": 3, "image": 16, "other": _OTHER_SIZES[0]}, image_step=8)
        for image, other in zip(_IMAGE_SIZES, _OTHER_SIZES):
            base = {"batch": 1, "channels": 3, "image": image, "other": other}
            yield self._spread(base)
            yield {size: base[role] for size, role in self.roles.items()}
            if image == _IMAGE_SIZES[0]:
                yield from (dict.fromkeys(self.roles, size) for size in (4, 2, 3))

    def _image_axes(self, value: Value) -> int:
        return sum(isinstance(size, Sym) and self.roles[size] == "image" for size in value.dims)

    def _spread(self, base: dict[str, int], image_step: int = 32) -> Sizes:
        """Axes of one kind differ, so that a rewrite which swaps two of them shows."""
        sizes, turns = Sizes(), dict.fromkeys(base, 0)
        for size, role in self.roles.items():
            if self.leaders[size] == size:
                sizes[size] = base[role] + {"image": image_step, "other": 4}.get(role, 0) * (turns[role] % 3)
                turns[role] += 1
        return {size: sizes[leader] for size, leader in self.leaders.items()}


def axis_name(value: Value, axis: int) -> str | None:
    """The declared name, unless it is a placeholder or an earlier axis of the same input has it."""
    names = [entry.dim_param for entry in value.declared.type.tensor_type.shape.dim] if value.declared else []
    if axis >= len(names) or is_placeholder(names[axis]) or names[axis] in names[:axis]:
        return None
    return str(names[axis])


def _role(value: Value, axis: int, size: Sym) -> str:
    name = str(size).lower()
    if "batch" in name or (axis == 0 and value.rank > 1 and not any(word in name for word in ("seq", "len", "time"))):
        return "batch"
    if value.rank < 4 or any(word in f"{value.name.lower()} {name}" for word in ("past", "cache", "seq")):
        return "other"
    return "channels" if axis == 1 and value.dims[-1] not in (1, 3, 4) else "image"
