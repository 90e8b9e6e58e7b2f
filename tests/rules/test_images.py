import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support import assert_same, dims, errors, fitted, model, ops, refusal, run, untouched, weights

import onnxfit

COORDINATES = [
    "half_pixel",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "half_pixel_symmetric",
    "tf_crop_and_resize",
]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("coordinates", COORDINATES)
def test_resize_in_every_mode(random, mode, coordinates):
    size = random.integers(3, 9, 2)
    rounding = random.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
    smooth = mode != "nearest" and coordinates in COORDINATES[:2] and random.random() < 0.5
    attributes = f'mode="{mode}", coordinate_transformation_mode="{coordinates}", nearest_mode="{rounding}", antialias={int(smooth)}'
    attributes += f", exclude_outside={int(mode == 'cubic' and random.random() < 0.5)}"
    operands = "r, s" if random.random() < 0.5 and coordinates != "tf_crop_and_resize" else "r, , z"
    given = {"s": [1.0, 1, *random.choice([0.4, 0.75, 1.5, 2, 3], 2)], "z": [1, 2, *random.integers(1, 14, 2)]}
    if coordinates == "tf_crop_and_resize":  # ONNX Runtime ignores the crop on an axis that keeps its length.
        given["z"][2:] = [new + (new == old) for new, old in zip(given["z"][2:], size)]
    proto = model(
        f"float[1,2,{size[0]},{size[1]}] x",
        f"y = Resize<{attributes}>(x, {operands})",
        19,
        r=[0, 0, 0.1, 0.3, 1, 1, 0.8, 1.2],
        **given,
    )
    fitted(
        proto,
        random.choice(["trt-5.1", "trt-7.0", "trt-7.1", "trt-8.2", "trt-rtx"][coordinates == "tf_crop_and_resize" :]),
    )


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_resize_with_an_aspect_ratio_policy(policy):
    body = f'y = Resize<mode="linear", axes=[3,2], keep_aspect_ratio_policy="{policy}">(x, , , z)'
    fitted(model("float[N,2,4,6] x", body, 18, z=[9, 9]), "trt-rtx", "resize")


def test_whole_number_nearest_upscaling_stays_one_dynamic_resize():
    proto = model("float[N,2,H,W] x", "y = Resize(x, , s)", s=[1.0, 1, 2, 3])
    assert ops(fitted(proto, "trt-7.1", "resize")) == {"Resize": 1}
    untouched(proto, "trt-8.2")


def test_aligned_corners_on_7_get_sizes():
    body = 'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , s)'
    assert ops(fitted(model("float[1,2,H,W] x", body, s=[1.0, 1, 2, 2]), "trt-7.1", "resize"))["Resize"] == 1


def test_a_dynamic_size_is_resized_by_gathers_unless_it_is_antialiased():
    cubic = model("float[1,2,H,W] x", 'y = Resize<mode="cubic">(x, , s)', s=[1.0, 1, 2, 2])
    assert "Resize" not in ops(fitted(cubic, "trt-8.2", "resize"))
    smooth = model("float[1,2,H,W] x", 'y = Resize<mode="linear", antialias=1>(x, , s)', 18, s=[1.0, 1, 0.5, 0.5])
    assert "--input-shape" in refusal(smooth, "trt-8.2").flags


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("aligned", [0, 1])
def test_grid_sample(mode, padding, aligned):
    body = f'y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={aligned}>(x, g)'
    proto = model("float[N,2,H,W] x, float[N,3,4,2] g", body, 20)
    assert_same(proto, fitted(proto, "trt-7.1", "grid-sample"), N=2, H=5, W=6)


def test_grid_sample_of_volumes_and_in_its_old_spelling():
    fitted(model("float[2,2,3,4,5] x, float[2,2,2,2,3] g", "y = GridSample(x, g)", 20), "trt-8.5", "grid-sample")
    old = model("float[1,2,4,5] x, float[1,3,3,2] g", 'y = GridSample<mode="bicubic">(x, g)', 16)
    fitted(old, "trt-8.2", "grid-sample")
    untouched(old, "trt-8.5")


def test_deformable_convolution():
    body = "y = DeformConv<kernel_shape=[2,2], pads=[1,0,1,0], strides=[1,2], offset_group=2, group=2>(x, w, o, b, m)"
    proto = model(
        "float[2,4,4,6] x, float[2,16,5,3] o, float[2,8,5,3] m", body, 19, w=weights(6, 2, 2, 2), b=weights(6)
    )
    fitted(proto, "trt-8.2", "deformable-convolution")
    assert {(one.need, one.tensor) for one in onnxfit.fix(proto, "trt-8.2").assumptions} == {
        ("finite", "x"),
        ("finite", "o"),
    }


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_pad(random, mode, dynamic):
    rank = random.integers(1, 6)
    pads = random.integers(0 if dynamic else -1, 3, 2 * rank)
    shape = [f"D{axis}" if dynamic else 5 for axis in range(rank)]
    proto = model(f"float{dims(shape)} x", f'y = Pad<mode="{mode}">(x, p, v)', 19, p=pads, v=1.5)
    assert "Pad" not in ops(fitted(proto, "trt-7.1"))
    fitted(proto, "trt-8.2")


def test_zero_padding_of_an_image_stays():
    untouched(model("float[1,2,4,4] x", "y = Pad(x, p)", 11, p=[0, 0, 1, 1, 0, 0, 2, 0]), "trt-7.1")


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_dilated_pools(random, op):
    rank = random.integers(1, 4)
    kernel, strides = random.integers(2, 4, rank), random.integers(1, 3, rank)
    extra = {"AveragePool": f", count_include_pad={random.integers(2)}", "LpPool": ", p=3", "MaxPool": ""}[op]
    ceil = int(random.integers(2)) if op != "LpPool" else 0
    body = f"y = {op}<kernel_shape={dims(kernel)}, strides={dims(strides)}, dilations={dims([2] * rank)}, pads={dims(random.integers(0, 2, 2 * rank))}, ceil_mode={ceil}{extra}>(x)"
    assert op not in ops(fitted(model(f"float[N,2,{dims(random.integers(6, 9, rank))[1:]} x", body, 22), "trt-7.1"))


def test_a_dilated_pool_of_a_dynamic_size():
    proto = model(
        "float[1,2,H,W] x", "y = MaxPool<kernel_shape=[2,2], dilations=[2,1], strides=[2,3], pads=[1,0,0,1]>(x)"
    )
    assert_same(proto, fitted(proto, "trt-rtx", "pool"), H=9, W=10)


def test_uneven_average_padding():
    proto = model("float[1,2,6,6] x", "y = AveragePool<kernel_shape=[3,3], pads=[2,0,0,2]>(x)")
    fitted(proto, "trt-8.2", "pool")
    untouched(proto, "trt-8.5")


def test_pool_indices_with_ties_and_unpooling(random):
    kernel, order = random.integers(2, 4, 2), random.integers(2)
    window = f"kernel_shape={dims(kernel)}, strides={dims(kernel)}"
    ties = {"x": random.integers(0, 3, (2, 2, 6, 6)).astype(np.float32)}
    pooled = model(
        "float[N,2,6,6] x", f"y, z = MaxPool<{window}, pads=[1,0,0,1], storage_order={order}>(x)", outputs="y, z"
    )
    fitted(pooled, "trt-7.1", "pool-indices", feeds=ties)
    restored = model("float[N,2,6,6] x", f"p, i = MaxPool<{window}>(x) y = MaxUnpool<{window}>(p, i)")
    fitted(restored, "trt-8.2", "unpool", feeds=ties)


def test_unused_indices_are_dropped():
    proto = model("float[1,2,4,4] x", "y, i = MaxPool<kernel_shape=[2,2]>(x)")
    assert errors(proto, "trt-8.2")
    assert [list(node.output) for node in fitted(proto, "trt-8.2", "unused-outputs").graph.node] == [["y"]]


def test_convolution_limits():
    dilated = model("float[1,2,4,4] x", "y = ConvTranspose<dilations=[2,3]>(x, w)", w=weights(2, 3, 2, 2))
    fitted(dilated, "trt-7.0", "dilated-deconvolution")
    biased = model("float[1,2,4,4] x, float[3] b", "y = Conv(x, w, b)", w=weights(3, 2, 1, 1))
    assert ops(fitted(biased, "trt-8.2", "computed-bias"))["Add"] == 1
    untouched(biased, "trt-8.5")


def test_an_average_that_counts_its_padding_counts_the_corners_too():
    body = "y = AveragePool<ceil_mode=1, count_include_pad=1, kernel_shape=[2,2], pads=[1,1,0,0], strides=[2,2]>(x)"
    assert "AveragePool" not in ops(fitted(model("float[1,1,2,5] x", body, 11), "trt-7.1", "pool"))


def test_the_indices_of_a_pool_over_a_dynamic_picture():
    proto = model("float[N,2,H,W] x", "y, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)", outputs="y, i")
    assert_same(proto, fitted(proto, "trt-8.5", "pool-indices"), N=2, H=5, W=6)


@pytest.mark.parametrize("aligned", [0, 1])
@pytest.mark.parametrize("sides", [[4, 5], [2, 3, 4]])
def test_an_affine_grid_for_a_dynamic_batch(aligned, sides):
    body = f"n = Shape<end=1>(x) size = Concat<axis=0>(n, rest) y = AffineGrid<align_corners={aligned}>(x, size)"
    proto = model(f"float[N,{len(sides)},{len(sides) + 1}] x", body, 20, rest=[1, *sides])
    assert ops(fitted(proto, "trt-7.1", "affine-grid")) == {"Transpose": 1, "MatMul": 1, "Reshape": 1}


def test_an_affine_grid_with_a_side_of_one_is_left_to_the_standard():
    fitted(model("float[3,2,3] x", "y = AffineGrid(x, size)", 20, size=[3, 1, 1, 5]), "trt-7.1", "function-body")


def test_a_resize_of_named_axes_beside_a_dynamic_one_names_them_all_for_tensorrt_rtx():
    def attributes(shape):
        proto = model(f"float[{shape}] x", 'y = Resize<axes=[2,3]>(x, "", "", sizes)', 18, sizes=[8, 8])
        return {
            a.name for node in fitted(proto, "trt-rtx").graph.node if node.op_type == "Resize" for a in node.attribute
        }

    assert "axes" not in attributes("3,C,4,4") and "axes" in attributes("3,2,4,4")


@pytest.mark.parametrize("call", ["MaxPool<pads=[5,9], ", "AveragePool<"])
def test_a_window_that_is_too_large_on_one_axis(call):
    original = model("float[1,1,150000] x", f"y = {call}kernel_shape=[120001], strides=[14000]>(x)")
    fitted(original, "trt-8.2", "large-window")


@pytest.mark.parametrize("operands", ['"", scales', '"", "", sizes'])
def test_a_dynamic_axis_that_shrinks_to_one_keeps_its_first_element_on_tensorrt_7(operands):
    lengths = "s = Shape(x) sizes = Div(s, by)"
    resize = f'y = Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">(x, {operands})'
    proto = model("float[1,2,H,4] x", f"{lengths} {resize}", scales=[1.0, 1.0, 0.5, 1.0], by=[1, 1, 2, 1])
    result = fitted(proto, "trt-7.1", "resize-maybe-to-one")
    assert b"pytorch_half_pixel" not in result.SerializeToString()
    for height in (2, 3, 4, 9):
        assert_same(proto, result, H=height)
    assert "resize-maybe-to-one" not in onnxfit.fix(proto, "trt-8.2").rewrites


def test_a_dynamic_axis_that_grows_is_left_to_the_resize_layer_on_tensorrt_7():
    body = 'y = Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">(x, "", scales)'
    untouched(model("float[1,2,H,4] x", body, scales=[1.0, 1.0, 2.0, 1.0]), "trt-7.1")


def test_tensorflows_old_centres_leave_alone_an_axis_whose_length_turns_out_to_stay():
    body = 's = Shape(z) y = Resize<mode="linear", coordinate_transformation_mode="tf_half_pixel_for_nn">(x, none, none, s)'
    proto = model("float[1,1,H,3] x, float[1,1,N,6] z", body, 11, none=np.float32([]))
    result = fitted(proto, "trt-10.3", "resize")
    for height in (4, 8):
        assert_same(proto, result, H=4, N=height)


@pytest.mark.parametrize("rounding", ["round_prefer_ceil", "round_prefer_floor"])
@pytest.mark.parametrize("coordinates", ["asymmetric", "half_pixel"])
def test_a_nearest_resize_breaks_a_tie_as_stated_although_float32_misses_the_middle(rounding, coordinates):
    def resized(length, new):
        body = (
            f'y = Resize<coordinate_transformation_mode="{coordinates}", nearest_mode="{rounding}">(x, "", "", sizes)'
        )
        return model(f"float[1,1,1,{length}] x", body, sizes=[1, 1, 1, new])

    for old, new in [(7, 4), (14, 9), (3, 14), (2, 41), (7, 6), (18, 21)]:
        assert_same(resized(old, new), fitted(resized(old, new), "trt-7.1", "resize"))
        assert_same(resized("N", new), fitted(resized("N", new), "trt-7.1", "resize"), N=old)


@pytest.mark.parametrize("target", ["trt-8.0", "trt-8.6", "trt-10.3", "trt-rtx"])
@pytest.mark.parametrize(("operands", "has_sizes"), [("none, sizes", True), ("scales", False)])
def test_tensorflows_nearest_pixel_is_not_given_by_sizes(target, operands, has_sizes):
    body = f'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn">(x, none, {operands})'
    constants = {"none": np.zeros(0, np.float32), "sizes": [1, 2, 8, 8], "scales": [1.0, 1.0, 2.0, 2.0]}
    proto = model("float[1,2,4,4] x", body, 11, **constants)
    assert ("resize-tf-sizes" in {finding.limit for finding in errors(proto, target)}) == has_sizes
    assert not any(node.op_type == "Resize" and any(node.input[3:]) for node in fitted(proto, target).graph.node)


@pytest.mark.parametrize(("factors", "is_kept"), [([1, 2], False), ([1, 1], True)])
def test_dynamic_channels_that_are_known_to_be_resized_do_not_reach_a_layer_that_cannot(factors, is_kept):
    body = 's = Shape<end=2>(x) n = Mul(s, factors) t = Concat<axis=0>(n, sides) y = Resize<mode="linear">(x, , , t)'
    proto = model("float[N,C,2,2,2] x", body, 19, factors=factors, sides=[4, 4, 4])
    result, feeds = onnxfit.fix(proto, "trt-10.3", verify=False).model, {"x": weights(2, 3, 2, 2, 2)}
    assert ("Resize" in ops(result)) == is_kept
    # ONNX Runtime does not resize channels.
    np.testing.assert_allclose(run(result, feeds)[0], ReferenceEvaluator(proto).run(None, feeds)[0], atol=1e-5)


def test_an_axis_that_shrinks_to_one_keeps_its_first_element_beside_one_that_may():
    resize = 'y = Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">(x, "", "", sizes)'
    proto = model("float[1,2,H,W] x", f"s = Shape(x) d = Div(s, by) m = Mul(d, kept) sizes = Add(m, last) {resize}", by=[1, 1, 2, 1], kept=[1, 1, 1, 0], last=[0, 0, 0, 1])  # fmt: skip
    result = fitted(proto, "trt-7.1", "resize-maybe-to-one")
    for height in (2, 3, 9):
        assert_same(proto, result, H=height, W=4)
