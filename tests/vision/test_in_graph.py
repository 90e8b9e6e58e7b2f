"""Decoding and NMS as nodes: the same numbers as in NumPy, without work on the rows that are dropped."""

import math

import numpy as np
import onnx
import pytest
from support import model, ops, run, weights

import onnxfit
from onnxfit.data.preprocessing import Size
from onnxfit.files.encode import describe
from onnxfit.files.read import open_model
from onnxfit.graph import edit
from onnxfit.rewrite.editor import Editor
from onnxfit.vision import decoding
from onnxfit.vision.box_masks import emit_box_masks
from onnxfit.vision.geometry.rotated import Rotated, upright_around
from onnxfit.vision.geometry.upright import UPRIGHT
from onnxfit.vision.head import Candidates
from onnxfit.vision.image_model import open_runner
from onnxfit.vision.nms import NmsOptions, emit_cluster_nms, emit_detections, emit_top, greedy_nms

SIZE = Size(640, 640)
GRID = np.moveaxis(np.indices((1, 3, 4, 5, 2)), 0, -1)
TAILS = {
    "split": "a, b, c = Split<axis=4>(s, parts) d = Mul(a, grid) e = Mul(b, b) j = Concat<axis=4>(d, e, c)",
    "in place": "a = Slice(s, i0, i2, i4) d = Mul(a, grid) j = ScatterND(s, places, d)",
}


def extended(proto, emit):
    """The model with the outputs that `emit` makes of its own."""
    editor = Editor(open_model(proto))
    outputs = [x for x in emit(editor.op, *editor.graph.outputs) if x]
    editor.commit(at=len(editor.graph.nodes))
    edit.set_outputs(editor.graph, outputs)
    edit.prune(editor.graph)
    editor.graph.declared_outputs = [describe(x, f"out{index}") for index, x in enumerate(outputs)]
    return editor.snapshot().skeleton


def written_by(proto, op_type):
    graph = onnx.shape_inference.infer_shapes(proto).graph
    shapes = {x.name: [n.dim_value for n in x.type.tensor_type.shape.dim] for x in [*graph.value_info, *graph.output]}
    return sum(math.prod(shapes[node.output[0]]) for node in graph.node if node.op_type == op_type)


def nms_model(pictures, classes, options, emit):
    rows = np.float32(pictures)
    feeds = {"b": rows[..., :4], "s": np.eye(classes)[rows[..., 5].astype(int)] * rows[..., 4:5], "e": rows[..., -5:]}
    inputs = ", ".join(f"float[N,{x.shape[1]},{x.shape[2]}] {name}" for name, x in feeds.items())
    proto = model(inputs, "x = Identity(b) y = Identity(s) z = Identity(e)", outputs="x, y, z")
    return extended(proto, lambda op, *found: [emit(op, Candidates(*found), SIZE, options).scores]), feeds


def kept_in_graph(pictures, classes, options, emit=emit_cluster_nms):
    """For each picture's rows, the scores of those that stay."""
    result, feeds = nms_model(pictures, classes, options, emit)
    return [{*scores.max(1).tolist()} - {0} for scores in run(result, feeds)[0]]


def kept_greedily(rows, options):
    return {*np.float32(greedy_nms(rows, options)[:, 4]).tolist()}


def crowd(random, count, classes):
    """Rotated boxes in clusters, with scores that all differ."""
    objects = random.uniform([50, 50, 30, 30, 0], [600, 600, 90, 90, 3], (count // 10, 5))
    shapes = np.repeat(objects, 10, 0) + random.normal(0, [4, 4, 3, 3, 0.1], (count, 5))
    scores = 0.3 + 0.7 * random.permutation(count) / count
    return np.column_stack([upright_around(shapes), scores, random.integers(0, classes, count), shapes])


@pytest.mark.parametrize(
    ("classes", "options"),
    [(1, {}), (2, {}), (5, {}), (5, {"agnostic": True}), (3, {"geometry": Rotated()})],
)
def test_nms_over_several_blocks_is_greedy_nms(classes, options):
    random, options = np.random.default_rng(0), NmsOptions(iou=0.5, **options)
    pictures = [crowd(random, 600, classes) for _ in range(2)]
    assert kept_in_graph(pictures, classes, options) == [kept_greedily(rows, options) for rows in pictures]


@pytest.mark.parametrize("geometry", [UPRIGHT, Rotated()])
@pytest.mark.parametrize("wanted", [1, 40, 100, 300])
def test_the_detections_are_the_first_that_nms_of_all_candidates_keeps(geometry, wanted):
    random, options = np.random.default_rng(1), NmsOptions(iou=0.3, max_detections=wanted, geometry=geometry)
    pictures = [crowd(random, 1000, classes) for classes in (1, 2, 3)]
    pictures[0][:, 4] = np.linspace(1, 0.3, 1000)  # Cluster by cluster, so that each block has few that stay.
    first = [{*sorted(kept)[-wanted:]} for kept in kept_in_graph(pictures, 3, options)]
    assert kept_in_graph(pictures, 3, options, emit_detections) == first


@pytest.mark.parametrize(
    ("options", "earlier"), [({}, 100), ({"max_detections": 800}, 768), ({"geometry": Rotated()}, 768)]
)
def test_a_block_meets_only_as_many_earlier_boxes_as_are_wanted(options, earlier):
    pictures = [crowd(np.random.default_rng(0), 1100, 1)]
    result, _ = nms_model(pictures, 1, NmsOptions(iou=0.5, **options), emit_detections)
    values = onnx.shape_inference.infer_shapes(result).graph.value_info
    shapes = [[n.dim_value for n in x.type.tensor_type.shape.dim] for x in values]
    assert max(shape[1] for shape in shapes if shape[2:] == [256]) == earlier + 256


@pytest.mark.parametrize(("long", "short", "half"), [(600, 2, False), (12, 8, True), (2000, 1500, True)])
@pytest.mark.parametrize(("gap", "stay"), [(0.3, 1), (0.6, 2)])
def test_rotated_boxes_of_any_size_are_measured_as_in_numpy(long, short, half, gap, stay):
    across = np.array([-math.sin(0.7), math.cos(0.7), 0, 0, 0]) * short * gap
    shapes = np.array([300, 300, long, short, 0.7]) + np.outer([0, 1], across)
    rows = np.column_stack([upright_around(shapes), [0.75, 0.5], [0, 0], shapes])
    options = NmsOptions(iou=0.5, geometry=Rotated())
    result, feeds = nms_model([rows], 1, options, emit_cluster_nms)
    (scores,) = open_runner(open_model(result), half=half).run({k: np.float32(x) for k, x in feeds.items()}).values()
    assert np.count_nonzero(scores) == len(greedy_nms(rows, options)) == stay


def test_box_masks_sample_each_picture_s_own_maps():
    """Bilinear sampling gives a plane back exactly. A broken box leaves the indices in range."""
    ys, xs = np.indices((6, 10)) + 0.5
    planes = np.float32([[xs, ys], [ys, xs]]) / 10
    boxes = np.float32([[[8, 4, 30, 20], [-9, -9, 99, 99]], [[np.nan] * 4, [20, 10, 24, 22]]])
    feeds = {"b": boxes, "w": weights(2, 2, 2), "p": planes}
    body = "x = Identity(b) y = Identity(w) z = Identity(p)"
    proto = model("float[N,2,4] b, float[N,2,2] w, float[N,2,6,10] p", body, outputs="x, y, z")
    result = extended(proto, lambda op, *given: [emit_box_masks(op, *given, Size(24, 40), Size(3, 5))])
    masks = run(result, feeds)[0].reshape(2, 2, 3, 5)
    for picture, box in [(0, 0), (0, 1), (1, 1)]:
        left, top, right, bottom = boxes[picture, box].clip(0, [40, 24] * 2) / 4
        y, x = np.meshgrid(np.linspace(top, bottom, 7)[1::2], np.linspace(left, right, 11)[1::2], indexing="ij")
        logits = np.tensordot(feeds["w"][picture, box], [y, x] if picture else [x, y], 1) / 10
        np.testing.assert_allclose(masks[picture, box], decoding.sigmoid(logits), atol=1e-5)


def test_a_chain_too_long_for_the_rounds_loses_no_box():
    left = np.arange(600.0) * 2
    rows = np.column_stack([left, 0 * left, left + 8, 0 * left + 50, 1 - left / 2000, 0 * left])
    options = NmsOptions(iou=0.5)
    (kept,) = kept_in_graph([rows], 1, options)
    assert kept_greedily(rows, options) < kept and np.float32(rows[1, 4]).item() not in kept


@pytest.mark.parametrize("box", [[np.nan] * 4, [-np.inf, -np.inf, np.inf, np.inf], [600, 0, 0, 600]])
def test_a_broken_box_changes_nothing_for_the_others(box):
    rows, options = crowd(np.random.default_rng(0), 300, 1), NmsOptions(iou=0.5)
    broken = np.vstack([[*box, 1, *[0] * 6], rows])
    assert kept_in_graph([broken], 1, options) == [kept_greedily(rows, options) | {1}]


@pytest.mark.parametrize("tail", TAILS)
def test_only_the_chosen_rows_scores_pass_the_model_s_own_sigmoid(tail):
    body = f"t = Transpose<perm=[0,1,3,4,2]>(x) s = Sigmoid(t) {TAILS[tail]} y = Reshape(j, flat)"
    constants = {"parts": [2, 2, 21], "flat": [1, -1, 25], "i0": [0], "i2": [2], "i4": [4], "places": GRID}
    proto = model("float[1,3,25,4,5] x", body, grid=weights(1, 1, 4, 5, 2), **constants)

    def best_rows(op, rows):
        boxes = decoding.emit_corners(op, *decoding.emit_centre_and_size(op, rows))
        return [
            decoding.emit_rows(op, emit_top(op, Candidates(boxes, decoding.emit_scores_by_objectness(op, rows)), 4))
        ]

    result, feeds = extended(proto, best_rows), {"x": weights(1, 3, 25, 4, 5)}
    rows = run(proto, feeds)[0][0]
    right = decoding.with_best_class(decoding.corners(rows[:, :4]), rows[:, 5:] * rows[:, 4:5])
    np.testing.assert_allclose(run(result, feeds)[0][0], right[np.argsort(-right[:, 4])[:4]], atol=1e-5)
    assert written_by(result, "Sigmoid") < written_by(proto, "Sigmoid") / 3 and not ops(result)["ScatterND"]


def test_a_factor_that_may_be_negative_comes_before_the_best_class():
    proto, feeds = model("float[1,30,9] x", "y = Identity(x)"), {"x": weights(1, 30, 9)}

    def rows_of(op, rows):
        found = Candidates(decoding.emit_columns(op, rows, 0, 4), decoding.emit_scores_by_objectness(op, rows))
        return [decoding.emit_rows(op, found)]

    (x,) = feeds["x"]
    right = decoding.with_best_class(x[:, :4], x[:, 5:] * x[:, 4:5])
    np.testing.assert_allclose(run(extended(proto, rows_of), feeds)[0][0], right, atol=1e-6)


@pytest.mark.parametrize(
    ("start", "is_folded"), [("c = Identity(l)", True), ("m = ReduceMean(x) c = Add(l, m)", False)]
)
def test_the_first_conv_takes_the_scale_and_the_channels_order(pictures, tmp_path, start, is_folded):
    body = f"l = Conv<strides=[8,8], pads=[1,1,0,0]>(x, w) {start} t = Transpose<perm=[0,2,3,1]>(c) "
    body += "r = Reshape(t, flat) p = Sigmoid(r) y = Mul(p, box)"
    constants = {"w": weights(8, 3, 8, 8) / 8, "flat": [1, -1, 8], "box": [64.0, 64, 20, 20, 1, 1, 1, 1]}
    reading = {"layout": "yolov5", "bgr": True, "mean": [100, 110, 120], "std": [50, 60, 70]}
    proto = model("float[1,3,64,64] x", body, **constants)
    result = onnxfit.adapt(proto, "detectnet", "trt-7.1", tmp_path / "out", inputs=pictures, camera="96x54", **reading)
    assert result.ok and result.check.conversion.matched > 5 and result.check.conversion.share == 1
    nodes = [node.op_type for node in onnx.load(tmp_path / "out/model.onnx").graph.node]
    assert (nodes[: nodes.index("Conv")] == ["Add", "Pad", "Add"]) == is_folded
