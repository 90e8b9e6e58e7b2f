"""Tiny detectors of each family, with random weights that find many overlapping boxes in blotchy pictures."""

import numpy as np
from onnx import helper
from support import model, weights

SIDE, CLASSES = 64, 3
STRIDES = (8, 16, 32)


def levels(channels, tail, gain=0.25):
    body = "c = Sub(x, mid) " + " ".join(
        f"l{s} = Conv<strides=[{s},{s}]>(c, w{s}) {tail.replace('@', str(s))}" for s in STRIDES
    )
    return body, {f"w{s}": weights(channels, 3, s, s, seed=s) * gain * 8 / s for s in STRIDES} | {"mid": 0.5}


def build(family, size=f"1,3,{SIDE},{SIDE}"):
    inputs, width = f"float[{size}] x", 5 + CLASSES
    given = {
        "flat": [1, -1, width],
        "box": [SIDE, SIDE, 40.0, 40, *[1] * (CLASSES + 1)],
        "two": [2],
        "i0": [0],
        "i4": [4],
        "i5": [5],
        "i1": [1],
        "end": [99],
    }
    if family == "yolov5-raw":
        body, layers = levels(3 * width, "r@ = Reshape(l@, s@) y@ = Transpose<perm=[0,1,3,4,2]>(r@)")
        return model(
            inputs,
            body,
            outputs="y32, y8, y16",
            **layers,
            **{f"s{s}": [1, 3, width, SIDE // s, SIDE // s] for s in STRIDES},
        )
    if family == "yolov5":
        body, layers = levels(3 * width, "t@ = Transpose<perm=[0,2,3,1]>(l@) r@ = Reshape(t@, flat)")
        return model(
            inputs, f"{body} all = Concat<axis=1>(r8, r16, r32) p = Sigmoid(all) y = Mul(p, box)", **layers, **given
        )
    if family == "yolox":
        tail = "a@ = Slice(l@, i0, i4, i1) o@ = Slice(l@, i4, i5, i1) k@ = Slice(l@, i5, end, i1) p@ = Sigmoid(o@) q@ = Sigmoid(k@) b@ = Tanh(a@) j@ = Concat<axis=1>(b@, p@, q@) r@ = Reshape(j@, cells)"
        body, layers = levels(width, tail, 0.001)
        return model(
            inputs,
            f"{body} all = Concat<axis=2>(r8, r16, r32) y = Transpose<perm=[0,2,1]>(all)",
            cells=[1, width, -1],
            **layers | {"mid": 128.0},
            **given,
        )
    body, layers = levels(
        width - (family == "yolov8"), "r@ = Reshape(l@, cells)", 0.25 if family in ("yolov8", "end2end") else 0.1
    )
    body, given = (
        f"{body} all = Concat<axis=2>(r8, r16, r32)",
        given | layers | {"cells": [1, width - (family == "yolov8"), -1]},
    )
    if family == "yolov8":
        return model(
            inputs, f"{body} p = Sigmoid(all) y = Mul(p, scale)", scale=np.float32(given["box"][:-1])[:, None], **given
        )
    body += " t = Transpose<perm=[0,2,1]>(all) raw = Slice(t, i0, i4, two) rest = Slice(t, i4, end, two)"
    if family == "detr":
        return model(inputs, f"{body} logits = Identity(rest) boxes = Sigmoid(raw)", outputs="boxes, logits", **given)
    body += " u = Sigmoid(raw) low = Slice(u, i0, two, two) more = Slice(raw, two, i4, two) n = Tanh(more) e = Exp(n) part = Div(e, ten) high = Add(low, part) boxes = Concat<axis=2>(low, high) scores = Softmax(rest)"
    if family == "ssd":
        return model(inputs, body, outputs="scores, boxes", ten=5.0, **given)
    body += " real = Slice(scores, i1, end, two) best = ReduceMax<axes=[2]>(real) k = ArgMax<axis=2>(real) label = Cast<to=1>(k) pixels = Mul(boxes, side) y = Concat<axis=2>(pixels, best, label)"
    proto = model(inputs, body, ten=5.0, side=float(SIDE), **given)
    helper.set_model_props(proto, {"end2end": "True", "names": "{0: 'a', 1: 'b', 2: 'c'}"})
    return proto
