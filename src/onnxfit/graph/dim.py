"""Symbolic dimensions: integer polynomials over axis names, closed under floor division, min and max.

Two dimensions that compare equal are equal for every input. The reverse need not hold.
"""

from __future__ import annotations

import hashlib
import math
import operator
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache, reduce
from typing import TypeAlias

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1
_LONGEST_TEXT = 160
_PROOF_WIDTH = 6  # A proof costs this to the power of its depth, and a detector sums a term for each class.
_PROOF_DEPTH = 3


class Atom(str):
    """A factor that is not expanded further. Its text is its identity and its sort order."""

    kind: str
    args: tuple[Dim, ...]
    low: float
    high: float


Monomial: TypeAlias = tuple[Atom, ...]


class Sym:
    """A polynomial that is not a plain integer."""

    __slots__ = ("_hash", "least", "proved", "terms")

    def __init__(self, terms: dict[Monomial, int], least: float = -math.inf) -> None:
        self.terms = terms
        self.least = least  # Known from where the value came from; not part of its identity.
        self.proved: float | None = None  # Its lower bound, once that was asked for.
        self._hash = hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sym) and self.terms == other.terms

    def __add__(self, other: Dim) -> Dim:
        terms = dict(self.terms)
        for monomial, factor in _terms(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return _polynomial(terms)

    def __mul__(self, other: Dim) -> Dim:
        if other == 1:
            return self
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in _terms(other).items():
                monomial = tuple(sorted(left + right))
                terms[monomial] = terms.get(monomial, 0) + a * b
        if len(terms) > 32:  # Expanding further would cost more than it could prove.
            return _atom("product", tuple(sorted((self, other), key=str)), -math.inf, math.inf)
        result = _polynomial(terms)
        # A product of lengths is one, although its terms may not show it.
        least = other.least if isinstance(other, Sym) else other
        return as_size(result, self.least * least) if self.least >= 0 and least >= 0 else result

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __repr__(self) -> str:
        ordered = sorted(self.terms.items(), key=lambda term: (not term[0], term[0]))
        parts = ["*".join(([str(k)] if k != 1 or not m else []) + list(m)) for m, k in ordered]
        return " + ".join(parts).replace("-1*", "-").replace("+ -", "- ")

    @property
    def atom(self) -> Atom | None:
        """The one atom that this is, if it is no more than that."""
        (monomial, factor), *others = self.terms.items()
        return monomial[0] if not others and factor == 1 and len(monomial) == 1 else None


Dim: TypeAlias = int | Sym
Shape: TypeAlias = tuple[Dim, ...]


def symbol(name: str, least: int = 0, most: float = INT32_MAX) -> Sym:
    return _make(name if name.isidentifier() else repr(name), "symbol", (), least, min(most, INT32_MAX))


def unnamed(serial: int, most: float = INT32_MAX) -> Sym:
    """A length that inference cannot express in those of the inputs."""
    return symbol(f"?{serial}", most=most)


def has_unnamed(dim: Dim) -> bool:
    return any(atom.startswith("'?") for atom in symbols(dim))


def as_size(dim: Dim, least: float = 0) -> Dim:
    """The same dimension, remembering that it is the length of an axis and so not below `least`."""
    return dim if isinstance(dim, int) or dim.least >= least else Sym(dim.terms, least)


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def ceil_divide(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b` if it is a polynomial."""
    if b == 0:
        return None
    quotient: Dim = 0
    lead, lead_factor = _leading(b)
    while a != 0:
        monomial, factor = _leading(a)
        rest = list(monomial)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % lead_factor:
            return None
        term = _polynomial({tuple(rest): factor // lead_factor})
        reduced = a - term * b
        if _terms(reduced).get(monomial):
            return None
        a, quotient = reduced, quotient + term
    return quotient


def factors(dim: Dim) -> list[Dim]:
    """The atoms that all terms share, and the sum that is left without them and without a common number."""
    if isinstance(dim, int):
        return []
    shared = reduce(operator.and_, map(Counter, dim.terms))
    common = math.gcd(*dim.terms.values())
    rest = _polynomial({tuple((Counter(m) - shared).elements()): k // common for m, k in dim.terms.items()})
    atoms: list[Dim] = [Sym({(atom,): 1}) for atom in shared]
    return atoms if isinstance(rest, int) else [*atoms, rest]


def lower_bound(dim: Dim) -> float:
    if isinstance(dim, int):
        return dim
    if dim.proved is None:
        dim.proved = _lower_bound(dim, _PROOF_DEPTH)
    return dim.proved


def _lower_bound(dim: Dim, depth: int) -> float:
    if isinstance(dim, int):
        return dim
    bound = max(dim.least, sum(_term_bound(monomial, factor) for monomial, factor in dim.terms.items()))
    if depth and len(dim.terms) > 1:
        # Intervals forget that `n // 2` and `min(n, 8)` move with `n`; substitution recovers it.
        compound = sorted(term for term in dim.terms.items() if len(term[0]) == 1 and term[0][0].args)
        for monomial, factor in compound if len(compound) <= _PROOF_WIDTH else ():
            rest = dim - Sym({monomial: factor})
            bound = max(bound, _substituted_bound(rest, monomial[0], factor, depth - 1))
    return bound


def upper_bound(dim: Dim) -> float:
    return -lower_bound(-dim)


def at_least(a: Dim, b: Dim) -> bool:
    """Whether `a >= b` is proved."""
    return (isinstance(b, int) and lower_bound(a) >= b) or lower_bound(a - b) >= 0


def minimum(a: Dim, b: Dim) -> Dim:
    if at_least(b, a):
        return a
    if at_least(a, b):
        return b
    low, high = min(lower_bound(a), lower_bound(b)), min(-lower_bound(-a), -lower_bound(-b))
    return _atom("min", _flattened("min", a, b), low, high)


def maximum(a: Dim, b: Dim) -> Dim:
    if at_least(a, b):
        return a
    if at_least(b, a):
        return b
    low, high = max(lower_bound(a), lower_bound(b)), max(-lower_bound(-a), -lower_bound(-b))
    return _atom("max", _flattened("max", a, b), low, high)


def broadcast(a: Dim, b: Dim) -> Dim:
    """The length that two axes broadcast to, given that they do."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) and isinstance(b, int):
        raise ValueError(f"axes of length {a} and {b} do not broadcast")
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    for whole, cut in ((a, b), (b, a)):  # Such as `n` beside `table[:n]`.
        bounds = cut.atom.args if cut.atom and cut.atom.kind == "min" else ()
        if whole in bounds and all(bound == whole or at_least(bound, 1) for bound in bounds):
            return whole
    low = min(lower_bound(as_size(a)), lower_bound(as_size(b)))
    return _atom("broadcast", _flattened("broadcast", a, b), low, INT32_MAX)


def symbols(dim: Dim) -> set[Atom]:
    seen, pending = set[Atom](), [dim]
    while pending:
        atoms = {atom for monomial in _terms(pending.pop()) for atom in monomial} - seen
        pending += [arg for atom in atoms for arg in atom.args]
        seen |= atoms
    return {atom for atom in seen if not atom.args}


def at_zero(dim: Dim, name: str) -> Dim:
    """The dimension where one symbol is 0. Raises ArithmeticError or ValueError if it has no value there."""
    return substituted(dim, {name: 0})


def substituted(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    combine = {"floor": operator.floordiv, "product": operator.mul, "min": minimum, "max": maximum}

    @cache  # Nested atoms share their parts.
    def of_atom(atom: Atom) -> Dim:
        if atom.kind == "symbol":
            return values.get(atom, Sym({(atom,): 1}))
        return reduce(combine.get(atom.kind, broadcast), map(of_polynomial, atom.args))

    def of_polynomial(polynomial: Dim) -> Dim:
        return sum(factor * product(map(of_atom, monomial)) for monomial, factor in _terms(polynomial).items())

    return of_polynomial(dim)


def is_zero_only_with(dim: Dim, other: Dim) -> bool:
    """Whether `dim` is proved to be at least 1 unless both are 0."""
    if dim == other or at_least(dim, 1):
        return True
    if not at_least(dim, 0):
        return False
    if exact_quotient(other, dim) is not None:
        return True
    (monomial, _), *more = _terms(dim).items()
    doubtful = [Sym({(atom,): 1}) for atom in monomial if atom.low < 1]
    return bool(monomial) and not more and all(exact_quotient(other, factor) is not None for factor in doubtful)


def evaluate(dim: Dim, sizes: Mapping[str, int]) -> int:
    """The dimension's value for the given symbols. Raises KeyError for a symbol that is not among them."""
    if isinstance(dim, int):
        return dim
    return sum(k * math.prod(_evaluate_atom(atom, sizes) for atom in monomial) for monomial, k in dim.terms.items())


def _evaluate_atom(atom: Atom, sizes: Mapping[str, int]) -> int:
    if atom.kind == "symbol":
        return sizes[atom]
    args = [evaluate(arg, sizes) for arg in atom.args]
    if atom.kind == "floor":
        return args[0] // args[1]
    if atom.kind == "product":
        return math.prod(args)
    return min(args) if atom.kind == "min" or (atom.kind == "broadcast" and 0 in args) else max(args)


def _terms(dim: Dim) -> dict[Monomial, int]:
    return dim.terms if isinstance(dim, Sym) else {(): dim}


def _polynomial(terms: dict[Monomial, int]) -> Dim:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    return Sym(terms) if any(terms) else terms.get((), 0)


def _leading(dim: Dim) -> tuple[Monomial, int]:
    return max(_terms(dim).items(), key=lambda term: (len(term[0]), term[0]))


def _make(text: str, kind: str, args: tuple[Dim, ...], low: float, high: float) -> Sym:
    atom = Atom(text)
    atom.kind, atom.args, atom.low, atom.high = kind, args, low, high
    return Sym({(atom,): 1})


def _atom(kind: str, args: tuple[Dim, ...], low: float, high: float) -> Sym:
    text = f"floor(({args[0]})/({args[1]}))" if kind == "floor" else f"{kind}({', '.join(map(str, args))})"
    if len(text) > _LONGEST_TEXT:  # Nested atoms would otherwise double in length at each level.
        text = f"{kind}#{hashlib.sha256(text.encode()).hexdigest()[:24]}"
    return _make(text, kind, args, low, high)


def _flattened(kind: str, *dims: Dim) -> tuple[Dim, ...]:
    parts: list[Dim] = []
    for dim in dims:
        atom = dim.atom if isinstance(dim, Sym) else None
        parts += atom.args if atom and atom.kind == kind else [dim]
    return tuple(sorted(set(parts), key=str))


def _floor_divide(a: Dim, b: Dim) -> Dim:
    if isinstance(b, Sym) or b <= 0:
        quotient = exact_quotient(a, b)
        if quotient is not None:
            return quotient
        return _atom("floor", (a, b), 0 if at_least(a, 0) and at_least(b, 0) else -math.inf, math.inf)
    whole = _polynomial({monomial: factor // b for monomial, factor in _terms(a).items()})
    rest = _polynomial({monomial: factor % b for monomial, factor in _terms(a).items()})
    if isinstance(rest, int):
        return whole
    common = math.gcd(b, *(factor for monomial, factor in rest.terms.items() if monomial))
    rest, b = Sym({m: k // common for m, k in rest.terms.items() if k // common}), b // common
    for monomial, factor in sorted(rest.terms.items()):
        if factor == 1 and len(monomial) == 1 and monomial[0].kind == "floor":
            inner, divisor = monomial[0].args
            if isinstance(divisor, int) and divisor > 0:  # (p // d + q) // b == (p + d * q) // (d * b)
                return whole + (inner + divisor * (rest - Sym({monomial: 1}))) // (divisor * b)
    low, high = (bound // b if math.isfinite(bound) else bound for bound in (lower_bound(rest), -lower_bound(-rest)))
    return whole + _atom("floor", (rest, b), low, high)


def _term_bound(monomial: Monomial, factor: int) -> float:
    if len(monomial) > 1 and any(atom.low < 0 for atom in monomial):
        return -math.inf
    ends = [atom.low if factor > 0 else atom.high for atom in monomial]
    return 0 if 0 in ends else factor * math.prod(ends)


def _substituted_bound(rest: Dim, atom: Atom, factor: int, depth: int) -> float:
    if atom.kind in ("min", "max"):
        bounds = [_lower_bound(rest + factor * arg, depth) for arg in atom.args]
        return max(bounds) if (atom.kind == "max") == (factor > 0) else min(bounds)
    if atom.kind == "floor" and isinstance(divisor := atom.args[1], int) and divisor > 0:
        numerator = atom.args[0] - (divisor - 1 if factor > 0 else 0)
        scaled = _lower_bound(rest * divisor + factor * numerator, depth)
        return -(-scaled // divisor) if math.isfinite(scaled) else scaled
    return -math.inf
