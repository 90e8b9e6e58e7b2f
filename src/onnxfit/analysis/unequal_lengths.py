"""The ways in which two symbolic lengths are known to differ."""

from fractions import Fraction

from onnxfit.graph import dim
from onnxfit.graph.dim import Dim, Sym


def is_longer_or_shorter(a: Dim, b: Dim) -> bool:
    """They may still meet at some lengths, as `n` and `2 * n` do at 0."""
    return a != b and (dim.at_least(a, b) or dim.at_least(b, a) or _are_in_proportion(a, b))


def _are_in_proportion(a: Dim, b: Dim) -> bool:
    """No length is negative, though a term such as `n - 2` does not show it."""
    if not (isinstance(a, Sym) and isinstance(b, Sym)) or a.terms.keys() != b.terms.keys():
        return False
    return len({Fraction(a.terms[term], b.terms[term]) for term in a.terms}) == 1


def meet_only_if_empty(a: Dim, b: Dim) -> bool:
    """They differ by whole axes, as `n` and `n + m` do."""
    gap = a - b
    if gap != 0 and _are_in_proportion(a, b):
        return True
    if not isinstance(gap, Sym) or any(atom.kind != "symbol" for term in gap.terms for atom in term):
        return False
    return len({factor > 0 for factor in gap.terms.values()}) == 1


def drifts(before: Dim, after: Dim) -> bool:
    """Each iteration adds to a length, or takes from it."""
    own, change = dim.symbols(before), after - before
    return is_longer_or_shorter(before, after) or (bool(own) and change != 0 and own.isdisjoint(dim.symbols(change)))
