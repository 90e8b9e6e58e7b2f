"""Operators that read between pixels."""

from fractions import Fraction

import numpy as np

from probes.builder import maker
from probes.tensors import FEEDS, at, derive, draw, require

_COORDINATES = ("half_pixel", "asymmetric", "asymmetric", "align_corners", "pytorch_half_pixel")
_ROUNDINGS = ("floor", "floor", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil")


def _scales(b, x):
    axes = b.pick(range(2, x.rank), odd=([x.rank - 1], range(1, x.rank - 1), range(x.rank))) or range(x.rank)
    scales = [1] * x.rank
    for axis in axes:
        scale = b.pick(2, 2, 2, 3, 0.5, 1.5, odd=(0.75, 2.5, 1))
        is_whole = derive(lambda n, scale=scale: n * scale % 1, x.shape[axis]) == 0
        scales[axis] = scale if x.least[axis] * scale >= 1 and (is_whole or b.chance(0.1)) else 2
    require(np.prod(scales) < 40)
    return scales


def _require_no_edge(length, scale, coordinates, rounding):
    """A coordinate on the edge between two pixels may fall either way, unless floats compute it exactly."""
    size, half = int(length * scale), Fraction(1, 2)
    ratio = Fraction(length - 1, max(size - 1, 1)) if coordinates == "align_corners" else 1 / Fraction(scale)
    if ratio.denominator.bit_count() == 1 or (coordinates == "asymmetric" and ratio.numerator == 1):
        return
    before = 0 if coordinates in ("asymmetric", "align_corners") else half
    after = 0 if coordinates == "tf_half_pixel_for_nn" else before
    places = [(index + before) * ratio - after for index in range(size)]
    require(all(place <= 0 or place % 1 != (0 if rounding in ("floor", "ceil") else half) for place in places))


@maker("Resize Upsample")
def resize(b, op):
    x = b.data(b.pick(4, 4, 4, 3, 5, odd=(1, 2)), types=b.pick("float32 float16", odd=("int32 uint8",)))
    scales = _scales(b, x)
    mode = (
        b.maybe("nearest", "linear", "linear", "cubic" if b.opset >= 11 else "linear") if x.dtype.kind == "f" else None
    )
    is_nearest = mode in (None, "nearest")
    if b.opset < 11:
        require(is_nearest or x.rank < 3 or scales[:2] == [1, 1])  # No runtime has the others.
        return b.node(op, x, scales=np.float32([s if s >= 1 else 2 for s in scales]), mode=mode)
    rare = [
        "tf_crop_and_resize",
        *(["tf_half_pixel_for_nn"] if b.opset < 13 else []),
        *(["half_pixel_symmetric"] if b.opset >= 19 else []),
    ]
    coordinates, rounding = b.pick(None, *_COORDINATES, odd=rare + list(_COORDINATES)), b.pick(None, *_ROUNDINGS)
    options = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    if mode == "cubic":
        options |= {"cubic_coeff_a": b.maybe(-0.5, -0.75), "exclude_outside": b.maybe(0, odd=(1,))}
    if not is_nearest and b.odd():
        options["antialias"] = 1
    axes = [axis for axis in range(x.rank) if scales[axis] != 1] if b.opset >= 18 and b.chance(0.3) else None
    chosen = axes or range(x.rank)
    unused = b.constant([], np.float32) if b.opset < 13 or b.chance(0.3) else None
    roi = unused
    if coordinates == "tf_crop_and_resize":
        require(not is_nearest)
        roi = np.float32(
            [0.1 if scales[axis] != 1 else 0 for axis in chosen] + [0.8 if scales[axis] != 1 else 1 for axis in chosen]
        )
    sizes = [derive(lambda n, scale=scale: int(n * scale), n) for n, scale in zip(x.shape, scales)]
    by_sizes = b.chance(0.45)
    if by_sizes and b.chance(0.4):
        sizes = [n if scale == 1 else b.pick(2, 4, 5, 7, odd=(1,)) for n, scale in zip(x.shape, scales)]
    for feed in FEEDS if is_nearest else ():
        for length, size, scale in zip(x.shape, sizes, scales):
            exact = Fraction(at(size, feed), at(length, feed)) if by_sizes else scale
            _require_no_edge(at(length, feed), exact, coordinates, rounding)
    if by_sizes:
        unused = unused if b.opset < 13 else None
        policy = b.pick(None, odd=("stretch", "not_larger", "not_smaller")) if axes and not is_nearest else None
        return b.node(
            op, x, roi, unused, [sizes[axis] for axis in chosen], axes=axes, keep_aspect_ratio_policy=policy, **options
        )
    require(sizes != x.shape or set(scales) == {1})  # ONNX Runtime would copy the input.
    return b.node(op, x, roi, np.float32([scales[axis] for axis in chosen]), axes=axes, **options)


@maker("GridSample")
def grid_sample(b, op):
    rank = 5 if b.opset >= 20 and b.chance(0.3) else 4
    x = b.data(rank, types="float32 float16", least=dict.fromkeys(range(2, rank), b.pick(2, odd=(1,))))
    modes = ["linear", "nearest", "cubic"] if b.opset >= 20 else ["bilinear", "nearest", "bicubic"]
    mode = b.maybe(*modes[: 3 if rank == 4 else 2])
    require(mode != "nearest" or x.dtype == np.float32)
    grid = b.tensor([x.shape[0], *[2] * (rank - 3), 3, rank - 2], span=(-1.3, 1.3), usual="input")
    return b.node(
        op, x, grid, mode=mode, padding_mode=b.maybe("zeros", "border", "reflection"), align_corners=b.maybe(0, 1)
    )


@maker("AffineGrid")
def affine_grid(b, op):
    batch, axes = (1, 2) if b.dynamic else 2, b.pick(2, 2, 3)
    theta = b.subject = b.tensor([batch, axes, axes + 1], np.float32, usual="input")
    return b.node(op, theta, [batch, 1, *(b.pick(2, 3) for _ in range(axes))], align_corners=b.maybe(0, 1))


@maker("RoiAlign")
def roi_align(b, op):
    x, count = b.data(4, types="float32", least={2: 4, 3: 4}), (2, 3) if b.dynamic else 2

    def fill(shape, _):
        corners = draw(b.random, [shape[0], 2], x.dtype, (0.5, 1.5))
        return np.concatenate([corners, corners + draw(b.random, [shape[0], 2], x.dtype, (1.1, 1.9))], -1)

    boxes, images = (
        b.tensor([count, 4], usual="input", fill=fill),
        b.tensor([count], np.int64, (0, x.least[0] - 1), "input"),
    )
    options = {"output_height": b.maybe(2), "output_width": b.maybe(2, 3), "sampling_ratio": b.maybe(0, 1, 2)}
    options["coordinate_transformation_mode"] = b.maybe("half_pixel", "output_half_pixel")
    # In `max` mode ONNX Runtime takes the maximum before it interpolates, and implementations differ.
    return b.node(op, x, boxes, images, mode=b.maybe("avg"), spatial_scale=b.maybe(1.0, 0.5), **options)
