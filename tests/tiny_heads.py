"""Tiny models that end as each family does. Their layers are random, or give chosen numbers in one cell."""

import numpy as np
from onnx import helper
from support import model, weights

HEIGHT, WIDTH = 64, 96
CLASSES, POINTS, PROTOTYPES = 2, 5, 4
NAMES = "{0: 'a', 1: 'b'}"
STRIDE, COLUMN, ROW = 16, 3, 1  # The cell that `lit_picture` lights.


def lit_picture():
    picture = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    picture[ROW * STRIDE : (ROW + 1) * STRIDE, COLUMN * STRIDE : (COLUMN + 1) * STRIDE] = 255
    return picture


class Net:
    """With `planted`, each named layer gives those numbers in the lit cell, and -9 in every dark one."""

    def __init__(self, planted=None, black=0.0, white=1.0):
        self.planted, self.lines, self.constants = planted, [], {}
        self.x = self.Div(
            self.Sub("x", np.float32(black).reshape(-1, 1, 1)), np.float32(white - black).reshape(-1, 1, 1)
        )

    def __getattr__(self, op):
        def node(*inputs, outputs=1, **attributes):
            names = [f"t{len(self.lines)}_{index}" for index in range(outputs)]
            given = ", ".join(f"{key}={value}" for key, value in attributes.items())
            self.lines.append(
                f"{', '.join(names)} = {op}{f'<{given}>' if given else ''}({', '.join(map(self._name, inputs))})"
            )
            return names[0] if outputs == 1 else names

        return node

    def _name(self, value):
        if isinstance(value, str):
            return value
        self.constants[name := f"k{len(self.constants)}"] = value
        return name

    def layer(self, kind, channels, stride, gain=1.0, bias=0.0):
        pooled = self.AveragePool(self.x, kernel_shape=[stride] * 2, strides=[stride] * 2, ceil_mode=1)
        if self.planted is None:
            kernel = weights(channels, 3, 1, 1, seed=stride + sum(map(ord, kind))) * np.float32(gain * 3)
            return self.Conv(pooled, kernel, np.float32(bias - kernel.sum((1, 2, 3)) / 2))
        lit = np.resize(self.planted[kind], channels) if stride == STRIDE else np.full(channels, -9)
        return self.Conv(
            pooled,
            np.tile(np.float32(lit + 9).reshape(-1, 1, 1, 1) / 3, (1, 3, 1, 1)),
            np.full(channels, -9, np.float32),
        )

    def columns(self, kind, channels, strides=(8, 16, 32), **how):
        return self.Concat(
            *(self.Reshape(self.layer(kind, channels, s, **how), [1, channels, -1]) for s in strides), axis=2
        )

    def rows(self, kind, width, stride, per_cell=1, batch=(1,), **how):
        return self.Reshape(
            self.Transpose(self.layer(kind, width * per_cell, stride, **how), perm=[0, 2, 3, 1]), [*batch, -1, width]
        )

    def prototypes(self):
        """Planted, the first is positive in the lit cell, and the others are 0."""
        pooled = self.AveragePool(self.x, kernel_shape=[4, 4], strides=[4, 4])
        kernel = (
            weights(PROTOTYPES, 3, 1, 1)
            if self.planted is None
            else np.float32([1, 0, 0, 0]).reshape(4, 1, 1, 1).repeat(3, 1)
        )
        return self.Conv(pooled, kernel, -kernel.sum((1, 2, 3)) / 2)

    def finish(self, outputs, metadata=None, inputs="", last=False):
        body = " ".join(self.lines + [f"{name} = Identity({value})" for name, value in outputs.items()])
        image = f"float[1,{HEIGHT},{WIDTH},3] pixels" if last else f"float[1,3,{HEIGHT},{WIDTH}] x"
        body = f"x = Transpose<perm=[0,3,1,2]>(pixels) {body}" if last else body
        proto = model(image + inputs, body, outputs=", ".join(outputs), **self.constants)
        helper.set_model_props(proto, metadata or {})
        return proto


def grid(strides=(8, 16, 32)):
    """The middle and the stride of each cell, as [1, 2, N] and [1, 1, N]."""
    cells = [(x + 0.5, y + 0.5, s) for s in strides for y in range(-(-HEIGHT // s)) for x in range(-(-WIDTH // s))]
    table = np.float32(cells).T[None]
    return table[:, :2], table[:, 2:]


def ultralytics(task, form, planted=None, bare=False, depth=3, classes=CLASSES):
    """`form` is columns, transposed, fractions, rows, nms, raw, raw-last or raw26."""
    net, (cells, strides) = Net(planted), grid()
    width = {"detect": 0, "segment": PROTOTYPES, "pose": POINTS * depth, "obb": 1}[task]
    metadata = {"task": task, "names": str(dict(enumerate("abcdefg"[:classes]))), "end2end": str(form == "rows")}
    metadata |= {"kpt_shape": str([POINTS, depth])} if task == "pose" else {}
    beside = {"output1": net.prototypes()} if task == "segment" else {}
    if form.startswith("raw"):
        sides = ("bins", 64, {}) if form != "raw26" else ("sides", 4, {"gain": 0.1, "bias": 1.5})
        parts = [sides, ("classes", classes, {"bias": -1}), *([("extra", width, {"gain": 0.3})] if width else [])]
        outputs = {
            f"p{s}": net.Concat(*(net.layer(kind, n, s, **how) for kind, n, how in parts), axis=1) for s in (32, 8, 16)
        } | beside
        if form == "raw-last":
            outputs = {name: net.Transpose(value, perm=[0, 2, 3, 1]) for name, value in outputs.items()}
        return net.finish(outputs, {} if bare else metadata, last=form == "raw-last")
    near, far = net.Split(net.columns("sides", 4, gain=0.1, bias=1.5), axis=1, outputs=2)
    low, high, extra = (
        net.Sub(cells, near),
        net.Add(cells, far),
        net.columns("extra", width, gain=0.3) if width else None,
    )
    centre = net.Div(net.Add(low, high), 2.0)
    if task == "obb":
        extra = net.Mul(net.Sub(net.Sigmoid(extra), 0.25), np.float32(np.pi))
        (x, y), cos, sin = net.Split(net.Sub(centre, cells), axis=1, outputs=2), net.Cos(extra), net.Sin(extra)
        centre = net.Add(
            net.Concat(net.Sub(net.Mul(x, cos), net.Mul(y, sin)), net.Add(net.Mul(x, sin), net.Mul(y, cos)), axis=1),
            cells,
        )
    unit = np.float32([WIDTH, HEIGHT]).reshape(2, 1) if form == "fractions" else np.ones((2, 1), np.float32)
    if task == "pose":
        points = net.Reshape(extra, [1, POINTS, depth, -1])
        places = net.Mul(net.Add(net.Mul(net.Slice(points, [0], [2], [2]), 2.0), cells - 0.5), strides / unit)
        points = net.Concat(places, net.Sigmoid(net.Slice(points, [2], [3], [2])), axis=2) if depth == 3 else places
        extra = net.Reshape(points, [1, width, -1])
    has_corners = form in ("rows", "nms") and task != "obb"
    boxes = net.Mul(
        net.Concat(*((low, high) if has_corners else (centre, net.Sub(high, low))), axis=1),
        strides / np.tile(unit, (2, 1)),
    )
    output = net.Concat(
        boxes, net.Sigmoid(net.columns("classes", classes, bias=-1)), *([extra] if width else []), axis=1
    )
    if form in ("transposed", "rows", "nms"):
        output = net.Transpose(output, perm=[0, 2, 1])
    if form in ("rows", "nms"):
        output = _chosen(net, output, classes, width, has_nms=form == "nms")
        metadata |= {"args": str({"nms": form == "nms"})}
    return net.finish({"output0": output, **beside}, {} if bare else metadata, last=form == "fractions")


def _chosen(net, table, classes, width, has_nms=False, count=40):
    boxes, scores, *extra = net.Split(table, [4, classes, *([width] if width else [])], axis=2, outputs=2 + bool(width))
    best = net.ReduceMax(scores, axes=[2])
    rows = net.Concat(boxes, best, net.Cast(net.ArgMax(scores, axis=2), to=1), *extra, axis=2)
    if not has_nms:
        return net.Gather(rows, net.TopK(net.Reshape(best, [-1]), [count], outputs=2)[1], axis=1)
    rows = net.Gather(rows, net.Reshape(net.NonZero(net.Reshape(net.Greater(best, 0.3), [-1])), [-1]), axis=1)
    apart = net.Add(net.Slice(rows, [0], [4], [2]), net.Mul(net.Slice(rows, [5], [6], [2]), 500.0))
    kept = net.NonMaxSuppression(apart, net.Transpose(net.Slice(rows, [4], [5], [2]), perm=[0, 2, 1]), [100], [0.5])
    padded = net.Pad(net.Gather(rows, net.Gather(kept, 2, axis=1), axis=1), [0, 0, 0, 0, 100, 0])
    return net.Reshape(net.Slice(padded, [0], [100], [1]), [1, 100, 6 + width])


def decoded_otherwise(unit, half, has_corners, last, chosen=False):
    """The grid and the distances are scaled first, to pixels or fractions. `half` is the operator that halves."""
    net, (cells, strides) = Net({"sides": [1, 1, 2, 1], "classes": [-3, 2]}), grid()
    scale = strides / (np.float32([WIDTH, HEIGHT]).reshape(2, 1) if unit == "fractions" else np.float32(1))
    near, far = (net.Mul(x, scale) for x in net.Split(net.columns("sides", 4), axis=1, outputs=2))
    low, high = net.Sub(cells * scale, near), net.Add(cells * scale, far)
    centre = getattr(net, half)(net.Add(low, high), {"Div": 2.0, "Mul": 0.5}[half])
    boxes = (low, high) if has_corners else (centre, net.Sub(high, low))
    table = net.Concat(*boxes, net.Sigmoid(net.columns("classes", CLASSES)), axis=1)
    return net.finish(
        {"y": _chosen(net, net.Transpose(table, perm=[0, 2, 1]), CLASSES, 0) if chosen else table}, last=last
    )


def yolov5_segment(planted=None):
    net, width = Net(planted), 5 + CLASSES + PROTOTYPES
    box, scores, extra = net.Split(
        net.Concat(*(net.rows("row", width, s, 3) for s in (8, 16, 32)), axis=1),
        [4, 1 + CLASSES, PROTOTYPES],
        axis=2,
        outputs=3,
    )
    rows = net.Concat(
        net.Mul(net.Sigmoid(box), np.float32([WIDTH, HEIGHT, 40, 40])), net.Sigmoid(scores), extra, axis=2
    )
    return net.finish({"output0": rows, "output1": net.prototypes()})


def queries(form, planted=None, bare=False, classes=CLASSES):
    """`form` is rows, scores, logits, labels or rf. A TopK picks 20 cells, and a layer follows it."""
    net = Net(
        planted,
        *(
            (
                -np.float32([123.675, 116.28, 103.53]) / (std := np.float32([58.395, 57.12, 57.375])),
                (255 - np.float32([123.675, 116.28, 103.53])) / std,
            )
            if form == "rf"
            else ()
        ),
    )
    cells = net.Concat(net.rows("box", 4, STRIDE, gain=0.3), net.rows("classes", classes, STRIDE), axis=2)
    order = net.TopK(net.Reshape(net.ReduceMax(net.Slice(cells, [4], [99], [2]), axes=[2]), [-1]), [20], outputs=2)[1]
    chosen, eye = net.Gather(cells, order, axis=1), np.eye(4 + classes, dtype=np.float32)
    raw, logits = net.MatMul(chosen, eye[:, :4].copy()), net.MatMul(chosen, eye[:, 4:].copy())
    if form == "rf":
        place, size = net.Split(raw, axis=2, outputs=2)
        return net.finish(
            {"dets": net.Concat(net.Sigmoid(place), net.Mul(net.Exp(size), 0.25), axis=2), "labels": logits}
        )
    boxes = net.Sigmoid(raw)
    if form == "logits":
        return net.finish({"logits": logits, "pred_boxes": boxes})
    if form == "labels":
        centre, size = net.Split(boxes, axis=2, outputs=2)
        corners = net.Concat(net.Sub(centre, net.Div(size, 2.0)), net.Add(centre, net.Div(size, 2.0)), axis=2)
        sizes = net.Unsqueeze(net.Cast(net.Tile("orig_target_sizes", [1, 2]), to=1), [1])
        outputs = {
            "labels": net.ArgMax(logits, axis=2, keepdims=0),
            "boxes": net.Mul(corners, sizes),
            "scores": net.ReduceMax(net.Sigmoid(logits), axes=[2], keepdims=0),
        }
        return net.finish(outputs, {"names": NAMES}, inputs=", int64[1,2] orig_target_sizes")
    table = net.Concat(boxes, net.Sigmoid(logits), axis=2)
    metadata = {"task": "detect", "head": "RTDETRDecoder", "end2end": "False", "names": NAMES}
    return net.finish(
        {"output0": _chosen(net, table, classes, 0, count=20) if form == "rows" else table}, {} if bare else metadata
    )


def retinaface(planted=None, per_cell=((8, 3), (16, 2), (32, 2), (64, 3))):
    mean = np.float32([104, 117, 123])
    net = Net(planted, -mean, 255 - mean)
    box, scores, points = (
        net.Concat(*(net.rows(kind, n, s, count, gain=gain) for s, count in per_cell), axis=1)
        for kind, n, gain in (("box", 4, 1), ("classes", 2, 0.6), ("points", 10, 1))
    )
    return net.finish({"output0": box, "conf": net.Softmax(net.Add(scores, np.float32([2, 0]))), "landms": points})


def scrfd(planted=None, points=True):
    net = Net(planted, -127.5 / 128, 127.5 / 128)
    kinds = [
        ("classes", 1, {"bias": -1}),
        ("sides", 4, {"gain": 0.1, "bias": 1.5}),
        *([("points", 10, {"gain": 0.3})] if points else []),
    ]
    outputs = {f"{kind}{s}": net.rows(kind, n, s, 2, batch=(), **how) for kind, n, how in kinds for s in (8, 16, 32)}
    return net.finish({name: net.Sigmoid(value) if "classes" in name else value for name, value in outputs.items()})


def yunet(planted=None):
    net = Net(planted, 0.0, 255.0)
    kinds = [
        ("cls", 1, {"bias": -1}),
        ("obj", 1, {"bias": -1}),
        ("bbox", 4, {"gain": 0.1, "bias": 0.7}),
        ("kps", 10, {"gain": 0.3}),
    ]
    outputs = {f"{kind}_{s}": net.rows(kind, n, s, **how) for kind, n, how in kinds for s in (8, 16, 32)}
    return net.finish(
        {name: net.Sigmoid(value) if name[:3] in ("cls", "obj") else value for name, value in outputs.items()}
    )


def fastestdet(planted=None):
    net = Net(planted)
    parts = (
        net.Sigmoid(net.layer("obj", 1, 16)),
        net.layer("box", 4, 16, gain=0.3),
        net.Softmax(net.layer("classes", CLASSES, 16), axis=1),
    )
    return net.finish({"y": net.Concat(*parts, axis=1)})


def nanodet(planted=None, classes=CLASSES):
    mean, std = np.float32([103.53, 116.28, 123.675]), np.float32([57.375, 57.12, 58.395])
    net = Net(planted, -mean / std, (255 - mean) / std)
    scores, bins = net.Split(net.columns("row", classes + 32, (8, 16, 32, 64)), [classes, 32], axis=1, outputs=2)
    return net.finish({"output": net.Transpose(net.Concat(net.Sigmoid(scores), bins, axis=1), perm=[0, 2, 1])})


def segmenter(classes, last_in, last_out, soft=False):
    net = Net()
    scores = net.layer("classes", classes, 1)
    scores = net.Transpose(scores, perm=[0, 2, 3, 1]) if last_out else scores
    return net.finish({"y": net.Softmax(scores, axis=3 if last_out else 1) if soft else scores}, last=last_in)


def classifier(softmax=True, squeezes=False, metadata=None):
    net = Net()
    features = net.layer("features", 8, 8)
    features = net.Mul(features, net.Sigmoid(net.GlobalAveragePool(features))) if squeezes else features
    scores = net.Gemm(net.Flatten(net.GlobalAveragePool(net.Mul(features, net.Sigmoid(features)))), weights(8, 5))
    return net.finish({"y": net.Softmax(scores) if softmax else scores}, metadata)
