"""NMS in NumPy, and as nodes for a consumer that has none. The first is what the second is judged by."""

from dataclasses import dataclass, replace

import numpy as np
from typing_extensions import Self

from onnxfit.data.preprocessing import Size
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision.boxes import above, best_first
from onnxfit.vision.geometry.upright import UPRIGHT, Geometry, Pair
from onnxfit.vision.head import Candidates, Layout
from onnxfit.vision.rows import emit_best, emit_chosen, emit_decoded_after_choice, emit_label

MOST_CANDIDATES = 1024  # The largest K that old headers promise for TopK. A crowd of 40 objects can fill 512.
_MOST_GREEDY_CANDIDATES = 30000
_ROUNDS = 6  # Each settles one more link of a chain of overlapping boxes.
_BLOCK = 256  # Smaller blocks have fewer pairs in all, and more layers to launch.


@dataclass(frozen=True, kw_only=True)
class NmsOptions:
    iou: float | None = None  # With None, no box removes another.
    confidence: float = 0.25
    agnostic: bool = False  # Boxes of different classes remove each other too.
    candidates: int = MOST_CANDIDATES  # Those that enter NMS in the graph.
    max_detections: int = 100
    geometry: Geometry = UPRIGHT  # It says how candidates overlap.

    def for_layout(self, layout: Layout) -> Self:
        """With the head's own threshold, unless the user gave one."""
        return replace(self, iou=layout.iou if self.iou is None else self.iou, geometry=layout.geometry)

    @property
    def most_overlap(self) -> float:
        return 1.0 if self.iou is None else self.iou


def greedy_nms(rows: Array, options: NmsOptions) -> Array:
    """Best first."""
    rows, geometry = best_first(above(rows, options.confidence))[:_MOST_GREEDY_CANDIDATES], options.geometry
    if options.iou is None:
        return rows
    is_kept = np.ones(len(rows), bool)
    for index, row in enumerate(rows):
        if is_kept[index] or geometry.removed_boxes_remove:
            is_rival = is_kept[index + 1 :] & (options.agnostic | (rows[index + 1 :, 5] == row[5]))
            rivals = index + 1 + np.flatnonzero(is_rival)
            is_kept[rivals] = geometry.overlaps(row, rows[rivals]) <= options.iou
    return rows[is_kept]


def emit_top(op: Builder, found: Candidates, count: int) -> Candidates:
    """Each picture's rows with the best scores, best first. Only they are decoded."""
    rows = found.scores.size(1)
    best = op.Reshape(emit_best(op, found.scores), [0, rows])
    _, order = op.several("TopK", 2, best, [min(count, rows)], axis=1)
    return emit_decoded_after_choice(op, found, order)


def emit_detections(op: Builder, found: Candidates, size: Size, options: NmsOptions) -> Candidates:
    """The `max_detections` best rows after NMS. If fewer stay, the others score zero."""
    return emit_top(op, emit_cluster_nms(op, found, size, options, options.max_detections), options.max_detections)


def emit_cluster_nms(
    op: Builder, found: Candidates, size: Size, options: NmsOptions, wanted: int | None = None
) -> Candidates:
    """The best candidates, in which the scores of those that lose are zero. It needs only TensorRT 7's operators.

    Blocks of candidates are settled in turn, each against those before it and against itself. With `wanted`, only
    the first so many that stay are right: once that many stay, no later row matters, so a block meets no more of them.
    """
    if options.iou is None:
        return found
    found = emit_top(op, found, options.candidates)
    count, kept = found.scores.size(1), []
    rows, columns, terms = _terms(op, found, size, options)
    rivals = removers = None  # Earlier candidates' rows, and [batch, 2, those] of whether each surely stays, or may.
    for start in range(0, count, _BLOCK):
        own = op.slice(rows, 1, start, start + _BLOCK)
        if rivals and removers and wanted and wanted < rivals.size(1) and not options.geometry.removed_boxes_remove:
            rivals, removers = _first_that_stay(op, rivals, removers, wanted)
        rivals, length = op.concat([rivals, own], 1) if rivals else own, own.size(1)
        threat = _threat(op, rivals, op.slice(columns, 2, start, start + _BLOCK), terms, options)
        left = op.constant(np.ones((1, 2, length), np.float32))
        if removers:  # Zeros for the block's own rows cost less than a copy of the others.
            zeros = op.filled([*op.lengths(removers)[:2], length], 0, removers.dtype)
            left = _spared(op, left, op.concat([removers, zeros], 2), threat)
            threat = op.slice(threat, 1, removers.size(2))
        stays, removes = _settled(op, left, threat, options.geometry)
        removers = op.concat([removers, removes], 2) if removers else removes
        kept.append(stays)
    return found._replace(scores=op.Mul(found.scores, op.Reshape(op.concat(kept, 2), [0, count, 1])))


def _settled(op: Builder, left: Value, threat: Value, geometry: Geometry) -> Pair:
    """Those of a block that stay, and its removers. `left` is what each row of the earlier removers has spared.

    The rounds give by turns those that surely stay and those that may. They end on the second, so no box is lost that
    greedy NMS keeps.
    """
    length = threat.size(1)
    rank = op.constant(np.arange(length, dtype=np.float32).reshape(1, 1, length))
    on_later = op.Mul(threat, op.Clip(op.Sub(rank, op.transpose(rank, [0, 2, 1])), 0, 1))
    possible, safe = op.several("Split", 2, left, [1, 1], axis=1)
    if geometry.removed_boxes_remove:
        everyone = op.constant(np.ones((1, 1, length), np.float32))
        return _spared(op, possible, everyone, on_later), everyone
    maybe = possible
    for _ in range(_ROUNDS // 2):
        surely = _spared(op, safe, maybe, on_later)
        maybe = _spared(op, possible, surely, on_later)
    return maybe, op.concat([surely, maybe], 1)


def _spared(op: Builder, candidates: Value, removers: Value, threat: Value) -> Value:
    return op.Where(op.Greater(op.MatMul(removers, threat), 0), 0, candidates)


def _first_that_stay(op: Builder, rivals: Value, removers: Value, count: int) -> Pair:
    """Where fewer may stay, removed ones fill the rest, and those remove nothing."""
    length = rivals.size(1)
    priority = op.Mul(op.Reshape(op.slice(removers, 1, 1), [0, length]), np.arange(length, 0, -1)[None])
    _, order = op.several("TopK", 2, priority, [count], axis=1)
    chosen = emit_chosen(op, op.transpose(removers, [0, 2, 1]), order)
    return emit_chosen(op, rivals, order), op.transpose(chosen, [0, 2, 1])


def _terms(op: Builder, found: Candidates, size: Size, options: NmsOptions) -> tuple[Value, Value, int]:
    """Each candidate as a row and as a column, and how many of its numbers are the geometry's. Its class follows."""
    terms = options.geometry.emit_terms(op, found.boxes, found.extras, size, options.most_overlap)
    rows, columns, classes = terms, terms, found.scores.size(2)
    if classes > 1 and not options.agnostic:  # Moving each class's boxes apart would cost half precision its pixels.
        label = op.Reshape(emit_label(op, found.scores), [0, terms.size(1)])
        rows, columns = (op.concat([terms, op.Gather(op.constant(codes), label)], 2) for codes in _class_codes(classes))
    return rows, op.transpose(columns, [0, 2, 1]), terms.size(2)


def _threat(op: Builder, rows: Value, columns: Value, terms: int, options: NmsOptions) -> Value:
    """[batch, rows, columns]: up to 1 where a row would remove a column, or else 0."""
    code = rows.size(2) - terms
    parts = [1] * terms + ([code] if code else [])
    pairs = list(zip(*(op.several("Split", len(parts), x, parts, axis=axis) for x, axis in ((rows, 2), (columns, 1)))))
    excess = options.geometry.emit_excess(op, pairs[:terms], options.most_overlap)
    return op.Relu(op.Min(excess, op.MatMul(*pairs[-1]))) if code else op.Clip(excess, 0, 1)


def _class_codes(classes: int) -> tuple[Array, Array]:
    """Two tables of each class's bits as signs. Their rows' product is 1 for one class, and negative for two."""
    bits = (classes - 1).bit_length()
    signs = 2 * (np.arange(classes)[:, None] >> np.arange(bits) & 1).astype(np.float32) - 1
    return np.insert(signs, 0, 1, axis=1), np.insert(signs, 0, 1 - bits, axis=1)
