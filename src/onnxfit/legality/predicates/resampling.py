"""Conditions on Resize and GridSample."""

from fractions import Fraction

from onnxfit.analysis.dependence import ancestors
from onnxfit.analysis.unequal_lengths import is_longer_or_shorter
from onnxfit.graph import dim
from onnxfit.graph.dim import Dim
from onnxfit.graph.node import Node
from onnxfit.graph.value import Unknown
from onnxfit.legality.predicates import predicate
from onnxfit.ops import resize


def changed_axes(node: Node) -> list[int]:
    """The axes that are known to be resized, counted from the end."""
    x = node.inputs[0]
    try:
        return [axis - x.rank for axis, scale in enumerate(resize.scales_of(node)) if scale != 1]
    except Unknown:
        pairs = enumerate(zip(x.dims, node.output.dims))
        return [axis - x.rank for axis, (old, new) in pairs if (old != new if axis >= 2 else _differ(old, new))]


def _differ(old: Dim, new: Dim) -> bool:
    """Exporters write a dynamic batch or channel count as the number that they saw, or take it from another tensor."""
    return isinstance(old, int) == isinstance(new, int) and is_longer_or_shorter(old, new)


@predicate
def resizes_the_last_two_axes(node: Node) -> bool:
    """No axis before the last two is resized."""
    return min(changed_axes(node), default=0) >= -2


@predicate
def resizes_the_last_three_axes(node: Node) -> bool:
    """No axis before the last three is resized."""
    return min(changed_axes(node), default=0) >= -3


@predicate
def has_a_setting_of_the_old_layer(node: Node) -> bool:
    """It is asymmetric with scales, or linear and either half-pixel or corner-aligned with sizes."""
    coordinates, by_sizes = resize.coordinate_mode(node), resize.is_given(node.operand("sizes"))
    if node.attr("mode") != "linear":
        return coordinates == "asymmetric" and not by_sizes
    if node.op == "Upsample":
        return False
    return coordinates in (*resize.HALF_PIXEL, "align_corners" if by_sizes else "asymmetric")


@predicate
def keeps_no_cut_of_unknown_length(node: Node) -> bool:
    """No axis that it leaves alone was cut by a Slice to a length that the inputs' lengths do not tell."""
    x = node.inputs[0]
    kept = {old for old, new in zip(x.dims, node.output.dims) if old == new and dim.has_unnamed(old)}
    cuts = (cut for value in (ancestors(x) if kept else ()) if (cut := value.made_by("Slice")))
    return not any(kept & (set(cut.output.dims) - set(cut.inputs[0].dims)) for cut in cuts)


def axes_that_shrink_to_one(node: Node) -> list[int]:
    pairs = enumerate(zip(node.inputs[0].dims, node.output.dims))
    return [axis for axis, (old, new) in pairs if new == 1 and old != 1]


@predicate
def shrinks_no_axis_to_one(node: Node) -> bool:
    """No axis is known to be resized to length 1."""
    return not axes_that_shrink_to_one(node)


def axes_that_may_shrink_to_one(node: Node) -> list[int]:
    pairs = enumerate(zip(node.inputs[0].dims, node.output.dims))
    return [
        axis
        for axis, (old, new) in pairs
        if not (isinstance(new, int) or dim.at_least(new, 2) or dim.at_least(new, old))
    ]


@predicate
def keeps_dynamic_axes_above_one(node: Node) -> bool:
    """No axis can shrink to length 1 at run time."""
    return not axes_that_may_shrink_to_one(node)


@predicate
def only_enlarges(node: Node) -> bool:
    """No constant scale is below 1."""
    scales = node.operand("scales")
    return not scales.is_constant or scales.array.min(initial=1) >= 1


@predicate
def uses_the_old_mode_names(node: Node) -> bool:
    """`mode` is left out, or is spelled as before opset 20."""
    return node.attrs.get("mode") not in ("linear", "cubic")


def _fractional_axes(node: Node) -> list[Dim]:
    """The lengths that a constant scale does not take to a whole number."""
    scales = node.operand("scales")
    if resize.is_given(node.operand("sizes")) or (scales and not scales.is_constant):
        return []
    is_only_measured = all(reader.op == "Shape" for reader in node.output.consumers)
    if is_only_measured or resize.coordinate_mode(node) == "align_corners":  # That goes by the lengths in ONNX too.
        return []
    pairs = zip(node.inputs[0].dims, node.output.dims, resize.scales_of(node))
    return [old for old, new, scale in pairs if not scale.is_integer() and not _is_in_ratio(old, new, scale)]


def _is_in_ratio(old: Dim, new: Dim, scale: float) -> bool:
    ratio = Fraction(scale).limit_denominator(4096)
    return old * ratio.numerator == new * ratio.denominator


@predicate
def scales_to_whole_lengths(node: Node) -> bool:
    """On each static axis, the scale times the length is whole."""
    return not any(isinstance(length, int) for length in _fractional_axes(node))


@predicate
def scales_dynamic_axes_to_whole_lengths(node: Node) -> bool:
    """On each dynamic axis, the scale times the length is provably whole."""
    return all(isinstance(length, int) for length in _fractional_axes(node))


def resized_differences(node: Node) -> list[int]:
    """The resized axes whose length is a difference of dynamic lengths, or a remainder."""
    pairs = enumerate(zip(node.inputs[0].dims, node.output.dims))
    return [axis for axis, (old, new) in pairs if old != new and _subtracts_a_length(old)]


def _subtracts_a_length(size: Dim) -> bool:
    return not isinstance(size, int) and any(monomial and factor < 0 for monomial, factor in size.terms.items())


@predicate
def resizes_no_difference(node: Node) -> bool:
    """The length of no resized axis is a difference of dynamic lengths, unless a Slice gives it."""
    return node.inputs[0].made_by("Slice") is not None or not resized_differences(node)
