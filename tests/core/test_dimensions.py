import itertools
import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from onnxfit.graph import dim
from onnxfit.graph.dim import symbol

A, B = symbol("a"), symbol("b")
BINARY = [(operator.add,) * 2, (operator.sub,) * 2, (operator.mul,) * 2, (dim.minimum, min), (dim.maximum, max)]


def combine(children):
    def apply(functions, x, y):
        return functions[0](x[0], y[0]), lambda sizes: functions[1](x[1](sizes), y[1](sizes))

    def divide(x, divisor):
        return x[0] // divisor, lambda sizes: x[1](sizes) // divisor

    return st.builds(apply, st.sampled_from(BINARY), children, children) | st.builds(
        divide, children, st.integers(1, 8)
    )


leaves = st.sampled_from([(A, lambda sizes: sizes["a"]), (B, lambda sizes: sizes["b"])])
expressions = st.recursive(leaves | st.integers(-6, 9).map(lambda n: (n, lambda sizes: n)), combine, max_leaves=8)


@settings(max_examples=400)
@given(expressions)
def test_simplified_expressions_keep_their_value_and_their_bound(expression):
    symbolic, plain = expression
    for a, b in itertools.product((1, 2, 7, 32), repeat=2):
        sizes = {"a": a, "b": b}
        assert dim.evaluate(symbolic, sizes) == plain(sizes) >= dim.lower_bound(symbolic)


def test_equal_expressions_compare_equal():
    assert ((A + 1) // 2 + 1) // 2 == (A + 3) // 4
    assert (A * B * 6) // (B * 2) == A * 3
    assert (A * 4 + 2) // 2 == A * 2 + 1
    assert dim.exact_quotient((A + 1) * (B + 2), B + 2) == A + 1
    assert dim.broadcast(A, dim.minimum(A, 512)) == A


def test_nothing_is_claimed_without_proof():
    assert A // 2 * 2 != A
    assert dim.at_least(A, A // 2) and not dim.at_least(A, B) and not dim.at_least(A, 2)
    assert dim.exact_quotient(A, 2) is None
    assert dim.broadcast(A, B) not in (A, B)
