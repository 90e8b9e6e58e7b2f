"""Random graphs of 3 to 12 operators, from the makers of the single-node probes."""

from contextlib import suppress
from random import Random

from probes import contexts
from probes.builder import Builder
from probes.graph import schema_of, walk
from probes.idioms import IDIOMS
from probes.meaning import is_defined
from probes.probe import FAILED_DRAW, finish
from probes.running import Session, difference, exposed, run
from probes.single import NAMINGS, OPERATORS, OPSETS, default_count, opsets_of
from probes.tensors import declare, require, shake

# Most targets refuse these, or a judge cannot replay them, which would hide the rest of the graph.
_LEFT_OUT = ("Compress", "NonMaxSuppression", "NonZero", "Random", "RoiAlign")
_CONTEXTS = {contexts.alone: 84, contexts.in_branch: 4, contexts.in_loop: 2, contexts.as_shape: 10}
_COMMON = "Add Cast Concat Conv Gather MatMul Mul Relu Reshape Shape Sigmoid Slice Transpose Unsqueeze"


def graph(probe_id, seed=0, for_edges=False):
    """`for_edges` makes every graph dynamic, some integer, and mixes in the ways that models use their lengths."""
    random = Random(f"{probe_id} {seed}")
    while True:
        with suppress(*FAILED_DRAW):
            return _draw(random, probe_id, for_edges)


def _draw(random, probe_id, for_edges):
    b = Builder(random, random.choices(list(OPSETS), list(OPSETS.values()))[0], oddness=0.04)
    is_half, b.dynamic = b.chance(0.12), b.chance(0.5)
    b.types = {"float16" if is_half else "float32": 1}
    if for_edges:
        b.dynamic = True
        b.types = {b.pick("int32", "int64"): 1, "float32": 0} if b.chance(0.15) and not is_half else b.types
    b.values = [b.data(b.pick(2, 3, 3, 4, 4, 4, 4, 5), types=next(iter(b.types)))]
    weights = {
        op: default_count(op) + (60 if op in _COMMON.split() else 0)
        for op in OPERATORS
        if b.opset in opsets_of(op) and not op.startswith(_LEFT_OUT) and schema_of(op, b.opset)
    }
    if for_edges:
        weights |= dict.fromkeys(IDIOMS, 40)
    made, wanted = [], b.between(3, 12)
    for _ in range(8 * wanted):
        start, main = len(b.nodes), b.main
        op = b.weighted(weights)
        try:
            made.append(_step(b, op, is_half))
        except FAILED_DRAW:
            b.nodes, b.main = b.nodes[:start], main
            continue
        # A Blackman window ends in a rounding error of either sign, which no noise on the inputs shows.
        if not (for_edges and op == "BlackmanWindow"):
            b.values += [y for y in made[-1] if y.rank <= 6 and min(y.least, default=1) > 0]
        if len(made) == wanted:
            break
    require(len(made) >= 3)
    read = {name for node in b.nodes for name in node.input}
    results = [y for step in made for y in step if y.name not in read or b.chance(0.1)]
    probe = finish(b, probe_id, "graph", results, b.weighted(NAMINGS))
    if any(node.op_type == "ScatterND" for node in walk(b.nodes)):  # At a dynamic length, two indices can meet.
        session = Session(exposed(probe.model))
        require(all(is_defined(probe.model, feed | session.run(feed)) for feed, _ in probe.samples))
    return probe


def _step(b, op, is_half):
    start, context = len(b.nodes), b.weighted(_CONTEXTS)
    b.in_shapes = context is contexts.as_shape
    results = b.evaluate(IDIOMS[op](b)) if op in IDIOMS else context(b, start, b.make(op))
    require(all(y.within(-100, 100) and y.samples[1].size <= 2000 for y in results))
    require(all(y.dtype.name in (*b.types, "float32", "int64", "int32", "bool") for y in results))
    _require_stable(b, results, 3e-3 if is_half else 2e-5, 1e-2 if is_half else 5e-4)
    return results


def _require_stable(b, results, noise, tolerance):
    """Where a little noise changes a result, a right implementation that rounds otherwise would look wrong."""
    model, feeds = b.model([declare(y.name, y.dtype, [None] * y.rank) for y in results])
    shaken = [{name: shake(data, sign * noise) for name, data in feed.items()} for sign in (1, -1) for feed in feeds]
    for number, outputs in enumerate(run(model, shaken, or_reference=False)):
        require(not difference({y.name: y.samples[number % 2] for y in results}, outputs, tolerance, tolerance))
