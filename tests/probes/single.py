"""Probes of one node. `Conv-17` depends only on that name and the seed, so a new operator changes no other probe."""

from contextlib import suppress
from functools import cache
from random import Random

from probes import contexts, edges
from probes.builder import Builder
from probes.graph import schema_of
from probes.operators import MAKERS
from probes.probe import FAILED_DRAW, finish

OPERATORS = sorted([*MAKERS, "Edge"])
OPSETS = {9: 2, 10: 2, 11: 9, 12: 1, 13: 8, 14: 1, 16: 1, 17: 4, 18: 3, 19: 1, 20: 1, 21: 1, 22: 1, 24: 1}
NAMINGS = {"plain": 11, "none": 7, "awkward": 2}
_CONTEXTS = {
    contexts.alone: 73,
    contexts.followed: 10,
    contexts.in_branch: 5,
    contexts.in_loop: 3,
    contexts.as_shape: 8,
    contexts.beside_its_input: 1,
}
_DRAWS = 12

# The first probes of each operator have one feature each, where it allows that, so that chance leaves none out.
_PLAIN = {"dtype": "float32", "dynamic": False, "context": contexts.alone, "oddness": 0}
_THEMES = {
    0: _PLAIN,
    1: _PLAIN | {"dtype": "float16"},
    2: _PLAIN | {"dynamic": True},
    3: _PLAIN | {"dynamic": True, "context": contexts.as_shape},
    4: _PLAIN | {"context": contexts.in_branch},
    5: _PLAIN | {"oddness": 0.3},
    6: _PLAIN | {"dtype": "int32"},
    7: _PLAIN | {"dtype": "int64"},
    8: _PLAIN | {"dtype": "bool"},
    9: _PLAIN | {"context": contexts.in_loop},
}

# The more ways there are to write an operator, the more probes it has by default.
_COUNTS = {
    50: "AveragePool Conv ConvTranspose Gemm If Loop MaxPool Pad Resize Slice",
    30: """
        Add ArgMax Cast Clip Concat DequantizeLinear Div Einsum Expand Flatten GRU Gather GridSample LSTM MatMul Mul Pow
        QuantizeLinear RNN ReduceMean ReduceSum Reshape Scan ScatterElements ScatterND Softmax Split Squeeze TopK
        Transpose Unsqueeze Where
    """,
    7: "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan",
}


def default_count(op):
    return next((count for count, names in _COUNTS.items() if op in names.split()), 14)


def ids(operators=OPERATORS, count=None):
    counts = {op: edges.COUNT if op == "Edge" else count or default_count(op) for op in operators}
    return [f"{op}-{index}" for op in operators for index in range(counts[op])]


@cache
def opsets_of(op):
    """An operator that ONNX never defined is a legacy one or ONNX Runtime's own."""
    if op in ("ImageScaler", "ParametricSoftplus", "ScaledTanh"):
        return {9: 1}
    defined = [opset for opset in range(9, 30) if (schema := schema_of(op, opset)) and not schema.deprecated]
    if not defined:
        return {11: 1, 13: 1, 17: 1}
    return {opset: OPSETS[opset] for opset in defined if opset in OPSETS} or {defined[0]: 1}


def probe(probe_id, seed=0):
    """None if no draw gives a valid model that runs."""
    random, (op, _, index) = Random(f"{probe_id} {seed}"), probe_id.rpartition("-")
    if op == "Edge":
        return edges.edge(probe_id)
    for theme in [_THEMES.get(int(index), {})] * _DRAWS + [{}] * _DRAWS:
        with suppress(*FAILED_DRAW):
            return _draw(random, probe_id, op, **theme)
    return None


def _draw(random, probe_id, op, dtype=None, dynamic=None, context=None, oddness=0.1):
    opsets = opsets_of(op)
    b = Builder(random, random.choices(list(opsets), list(opsets.values()))[0], oddness)
    context, naming = context or b.weighted(_CONTEXTS), b.weighted(NAMINGS)
    b.types = {dtype: 1} if dtype else b.types
    b.in_shapes = context is contexts.as_shape
    b.dynamic = b.chance(0.85 if b.in_shapes else 0.25) if dynamic is None else dynamic
    results = b.make(op)
    if len(results) > 1 and b.chance(0.2):
        results.remove(b.pick(*results))
    if naming == "awkward" and context is contexts.alone:  # It takes a second node for names to collide.
        context = contexts.followed
    return finish(b, probe_id, op, context(b, 0, results), naming)
