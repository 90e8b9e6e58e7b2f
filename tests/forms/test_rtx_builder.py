"""Whatever `fix` accepts for TensorRT-RTX builds there, and computes in ONNX Runtime what the original does."""

from importlib.util import find_spec

import numpy as np
import pytest
from probes import graphs, rtx, single
from probes.probe import Probe
from probes.running import run
from support import findings, model, ops, random_feeds, weights

import onnxfit

pytestmark = pytest.mark.skipif(not find_spec("tensorrt_rtx"), reason="needs the rtx extra")

LSTM = {"w": weights(2, 8, 3), "r": weights(2, 8, 2)}
STEP = "(int64 i, bool go, float[?] s)"

# The parser or the builder refuses each of these as it stands.
GAPS = {
    "Hardmax of dynamic shape": model("float[N,M] x", "y = Hardmax(x)"),
    "EyeLike of dynamic shape": model("float[N,M] x", "y = EyeLike(x)"),
    "OneHot of dynamic depth": model("int64[4] i, float[N] x", "d = Size(x) y = OneHot(i, d, v)", v=[0.0, 1.0]),
    "dynamic kernel count": model("float[1,2,4,4] x, float[N,2,3,3] w", "y = Conv<kernel_shape=[3,3]>(x, w)"),
    "window of a computed size times a stack": model("float[N] a, float[2,N,4] b", "n = Size(a) w = HannWindow(n) y = MatMul(w, b)", 17, outputs="float[2,4] y"),
    "ArgMax of a vector": model("float[5] x", "y = ArgMax(x)"),
    "LogSoftmax of a vector": model("float[5] x", "y = LogSoftmax(x)"),
    "LSTM with input_forget": model("float[4,1,3] x", 'y = LSTM<hidden_size=2, direction="bidirectional", input_forget=1>(x, w, r)', **LSTM),
    "LSTM with unlike directions": model("float[4,1,3] x", 'y = LSTM<hidden_size=2, direction="bidirectional", activations=["Sigmoid","Tanh","Tanh","Sigmoid","Relu","Tanh"]>(x, w, r)', **LSTM),
    "GRU with Elu twice": model("float[4,1,3] x", 'y = GRU<hidden_size=2, activations=["Elu","Elu"]>(x, w, r)', w=weights(1, 6, 3) / 9, r=weights(1, 6, 2) / 9),
    "LRN above 15": model("float[1,20,2,2] x", "y = LRN<size=17, alpha=0.5>(x)"),
    "MaxPool of 100,000": model("float[1,1,400,251] x", "y = MaxPool<kernel_shape=[400,250]>(x)"),
    "AveragePool of 100,000": model("float[1,1,400,251] x", "y = AveragePool<kernel_shape=[400,250]>(x)"),
    "Conv of 100,000": model("float[1,1,400,251] x", "y = Conv(x, w)", w=weights(1, 1, 400, 250) / 300),
    "dequantised into a dynamic batch": model("float[3,N,3] x", "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = RNN<hidden_size=2>(d, w, r)", s=0.5, z=np.int8(0), w=weights(1, 2, 3), r=weights(1, 2, 2)),
    "Squeeze of the first row": model("float[N,1,3] x", "t = Slice(x, zero, one) y = Squeeze(t)", outputs="float[3] y", zero=[0], one=[1]),
    "BOOL input that picks a length": model("float[N] x, bool[1] c", "n = Where(c, one, two) y = Slice(x, zero, n)", zero=[0], one=[1], two=[2]),
    "scale of 0": model("float[2,3] x", "d = DequantizeLinear<axis=0>(q, s, z) y = Add(x, d)", q=np.ones((2, 3), np.int8), s=[0.0, 0.5], z=np.int8([0, 0])),
    "growing state": model("float[N] x", f"n = Size(x) y = Loop<body = b {STEP} => (bool on, float[?] t) {{ on = Identity(go) t = Concat<axis=0>(s, x) }}>(n, yes, x)", outputs="float[?] y", yes=True),
    "while loop with scan outputs": model("float[N] x", f'n = Size(x) last, y = Loop<body = b {STEP} => (bool on, float[?] t, float[?] u) {{ on = Less(i, n) t = Add(s, x) u = Neg(t) }}>("", yes, x)', outputs="float[?,?] y", yes=True),
}  # fmt: skip


def assert_right_if_accepted(probe):
    result = onnxfit.fix(probe.model, "trt-rtx", verify=False)
    assert not result.failed_rules
    if result.ok:
        assert probe.difference(result.model) is None
        assert rtx.judge("rtx", result.model.SerializeToString(), probe.samples_for(result.model)) == ("right", "")


@pytest.mark.parametrize("name", GAPS)
def test_a_gap_of_the_builder(name):
    feeds = [random_feeds(GAPS[name], N=length, M=length + 1) for length in (2, 3)]
    probe = Probe(name, name, GAPS[name], list(zip(feeds, run(GAPS[name], feeds))))
    assert rtx.judge("rtx", probe.model.SerializeToString(), probe.samples).status != "right"
    assert_right_if_accepted(probe)


def looped(start):
    body = "b (int64 i, bool go, float[?,?,?] s) => (bool on, float[?,?,?] t) { on = Identity(go) t = Add(s, s) }"
    return model("float[N,4] x, float[M] m", f"n = Size(m) {start} y = Loop<body = {body}>(n, yes, r)", outputs="float[?,?,?] y", yes=True, one=[1])  # fmt: skip


def two_loops(read):
    def loop(name, step):
        body = f"b (int64 i, bool go, float[?] s) => (bool on, float[?] t) {{ on = Identity(go) t = {step} }}"
        return f"{name} = Loop<body = {body}>(n, yes, x)"

    body = f"n = Size(x) {loop('a', 'Tanh(s)')} c = Neg(a) {loop('y', f'Add(s, {read})')}"
    return model("float[N] x", body, outputs="float[?] y", yes=True)


def recurrent(last):
    body = f'a = LSTM<hidden_size=2, direction="bidirectional">(x, w, r) e = Elu<alpha=0.5>(a) y = {last}(e)'
    return model("float[4,1,3] x", body, **LSTM)


def dequantised(shape, direction="bidirectional"):
    body = f'q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) t = Transpose<perm=[1,0,2]>(d) y = LSTM<hidden_size=2, direction="{direction}">(t, w, r)'  # fmt: skip
    kernels = LSTM if direction == "bidirectional" else {name: kernel[:1] for name, kernel in LSTM.items()}
    return model(f"float[{shape}] x", body, s=0.125, z=np.int8(0), **kernels)


def sliced(dtype):
    return model("float[2,3,4] x", "y = Slice(x, start, end, axis)", start=dtype([1]), end=dtype([3]), axis=dtype([2]))


def pooled(shape):
    body = "p = MaxPool<kernel_shape=[2,2]>(x) t = Neg(p) q = QuantizeLinear(t, s, z) y = DequantizeLinear(q, s, z)"
    return model(f"float[{shape}] x", body, s=0.125, z=np.int8(0))


def joined(stride):
    body = f"p = Conv<pads=[2,2,0,0], strides=[{stride},1]>(x, w) y = Concat<axis=3>(p, u) z = Softmax<axis=3>(x)"
    return model("float[2,3,N,3] x, float[2,3,M,4] u", body, 11, "y, z", w=weights(3, 3, 2, 2))


def beside_a_scan(body):
    scan = "s = Scan<num_scan_inputs=1, body = b (float[3] a, float[3] e) => (float[3] r) { r = Add(a, e) }>(s0, rows)"
    return model("float[N,4] x, float[N,4] z, float[3,1] p, float[3] s0, float[5,3] rows", f"{body} {scan}", 17, "y, float[3] s", first=[0], zero=0)  # fmt: skip


def two_means(second):
    lengths = "a = Shape(x) b = Gather(a, first) c = Cast<to=1>(b) d = Shape(z) f = Gather(d, first) g = Cast<to=1>(f)"
    return beside_a_scan(f"{lengths} u = Div(p, c) v = Mul(p, {second}) y = Sub(u, v)")


def windowed(kind, last="y = Neg(v)"):
    return beside_a_scan(f"a = Shape(x) n = Gather(a, zero) v = {kind}Window(n) {last}")


def chosen_start(start):
    body = "b (int64 i, bool go, float[3,1] s) => (bool on, float[3,1] t) { on = Identity(go) t = Add(s, s) }"
    body = f"n = Size(x) c = Equal(n, zero) r = {start} w = Where(c, v, r) y = Loop<body = {body}>(n, yes, w)"
    return model("float[3,1,N] x, float[3,1] v", body, outputs="float[3,1] y", yes=True, zero=0)


def upsampled(scales, order="1,2,0"):
    body = f'o = RNN<hidden_size=2>(x, w, r) p = Squeeze(o, one) t = Transpose<perm=[{order}]>(p) y = Resize<nearest_mode="floor">(t, "", scales)'  # fmt: skip
    return model("float[N,1,3] x", body, w=weights(1, 2, 3), r=weights(1, 2, 2), one=[1], scales=scales)


def turned(last):
    body = f"b (int64 i, bool go, float[?,3] a, float[3,?] p) => (bool on, float[?,3] c, float[3,?] q) {{ on = Identity(go) c = Neg(a) t = Transpose(a) q = {last}(t) }}"  # fmt: skip
    body = f"n = Size(m) j = Concat<axis=1>(x, w) k = ArgMax<keepdims=0>(j) s, y = Loop<body = {body}>(n, yes, j, z)"
    return model("float[N,2] x, float[N,1] w, float[3,N] z, float[M] m", body, outputs="float[3,?] y, int64[3] k", yes=True)  # fmt: skip


def repeated(source, pick):
    body = f"s = Shape(x) c = {source} e = {pick} y = MatMul(e, w)"
    return model("float[N,4] x, float[1,4] row", body, w=weights(4, 3), zero=[0], one=[1], two=[2])


def through_half(to):
    body = f"j = Concat<axis=1>(x, z) s = Shape(x) h = Cast<to={to}>(s) f = Cast<to=1>(h) n = Cast<to=7>(f) y = ConstantOfShape(n)"
    return model("float[N,M] x, float[N,2] z", body, outputs="float[?,?] y, j")


def tiled(read):
    body = "b (int64 i, bool go, float[3] a) => (bool on, float[3] c, float[?] o) { on = Identity(go) c = Neg(a) o = Tile(a, r) }"
    body = f"s = Shape(x) r = Sub(s, one) n = Size(m) {read} last, y = Loop<body = {body}>(n, yes, u)"
    return model("float[N] x, float[M] m, float[3] v", body, outputs="float[?,?] y", yes=True, one=[1])


def loop_of(name, start, step, trips="n"):
    body = f"b (int64 i, bool go, float[?,?,?] s) => (bool on, float[?,?,?] t) {{ on = Identity(go) t = {step} }}"
    return f"{name} = Loop<body = {body}>({trips}, yes, {start})"


def beside_a_loop(start):
    body = f"c = Conv(x, w) r = Relu(c) {loop_of('y', 'x', 'Tanh(s)')} {loop_of('z', start, 'Neg(s)')}"
    return model("float[N,3,4] x, int64 n", body, outputs="float[?,?,?] y, float[?,?,?] z", yes=True, w=weights(3, 3, 2))  # fmt: skip


def overwriting(step):
    body = f"n = Size(m) p = AveragePool<kernel_shape=[3], strides=[2]>(x) {loop_of('y', 'first', step)}"
    return model("float[2,1,4] x, float[M] m", body, outputs="float[2,1,1] y", yes=True, first=weights(2, 1, 1))


def decoder(start):
    signature = "(int64 i, bool go, float[?,?,3] s, float[?,1,?,3] a) => (bool on, float[?,?,3] t, float[?,1,?,3] h)"
    body = f"b {signature} {{ on = Identity(go) h = GRU<hidden_size=3>(s, v, v) t = Tanh(s) }}"
    body = f"all, last = GRU<hidden_size=3>(x, w, w) e, y = Loop<body = {body}>(n, yes, {start}, z)"
    inputs = f"float[2,N,3] x, float[{1 if start == 'last' else 2},1,N,3] z, int64 n"
    return model(inputs, body, outputs="float[?,1,?,3] y", yes=True, w=weights(1, 9, 3), v=weights(1, 9, 3, seed=1))


def around_a_loop(inner_start):
    inner = loop_of("u", inner_start, "Tanh(s)").replace(" s)", " p)").replace("(s)", "(p)")
    signature = "(int64 j, bool ok, float[?,?,?] a, float[?,?,?] c) => (bool again, float[?,?,?] same, float[?,?,?] u)"
    body = f"n = Size(m) kept, y = Loop<body = o {signature} {{ again = Identity(ok) same = Identity(a) {inner} }}>(n, yes, x, x)"
    return model("float[N,3,2] x, float[M] m", body, outputs="float[?,?,?] y", yes=True)


def sampled(channels):
    body = 'g = GridSample<mode="nearest">(x, grid) a = Gelu(g) z = Tanh(g) y = Concat<axis=1>(a, other)'
    return model(f"float[2,{channels},3,6] x, float[2,2,3,2] grid, float[2,M,2,3] other", body, 20, outputs="y, z")


def sampled_and_quantised(batch):
    body = "g = GridSample(x, grid) z = QuantizeLinear(g, s, o) c = Concat<axis=1>(u, u, g) y = ReduceMean<axes=[2]>(c)"
    inputs = f"float[{batch},2,3,M] x, float[{batch},2,3,2] grid, float[{batch},2,2,3] u"
    return model(inputs, body, 16, outputs="y, z", s=0.0625, o=np.int8(0))


def sampled_and_summed(summed):
    body = f"n = Neg(a) e = Expand(n, shape) x = Mul(n, e) s = GridSample(x, g) z = ReduceSum({summed}, axes) y = Concat<axis=0>(u, s)"
    inputs = "float[1,2,3,3] a, float[3,2,3,2] g, float[3,2,2,3] u"
    return model(inputs, body, 16, outputs="y, z", shape=[3, 2, 3, 1], axes=[1, 2])


def scaled_row(rows):
    body = """
        n = Shape(x) c = ConstantOfShape<value=float[1]{1}>(n) q = QuantizeLinear(c, s, z) d = DequantizeLinear(q, s, z)
        j = Concat<axis=0>(d, none) g = Gather(j, places) t = Where(flag, g, v)
        p = QuantizeLinear(t, f, z) e = DequantizeLinear(p, f, z) y = MatMul(e, w)"""
    inputs = f"float[N] x, bool flag, float[{rows}] v, float[{rows},4] w, float[0] none"
    return model(inputs, body, 19, s=0.5, f=0.125, z=np.int8(0), places=[0] * rows)


def two_searches(start):
    def loop(name, op):
        step = f"t = {op}(s, a) d = Add(c, one) on = Less(d, m)"
        body = f"g (int64 i, bool go, int64[?,3,1] s, int64 c) => (bool on, int64[?,3,1] t, int64 d) {{ {step} }}"
        return f"{name}, {name}k = Loop<body = {body}>(three, yes, {start}, zero)"

    body = f"a = ArgMax<axis=-1, keepdims=0>(x) m = Size(q) {loop('u', 'Add')} {loop('v', 'Mul')} y = Where(flag, u, v)"
    inputs = "float[N,3,1,3] x, float[M] q, bool flag, int64[N,3,1] given"
    return model(inputs, body, outputs="int64[?,3,1] y, int64[?,3,1] a", three=3, yes=True, zero=0, one=1)


def sampled_and_padded(quantised, maker="Selu"):
    body = f"x = {maker}(a) z = QuantizeLinear({quantised}, s, o) t = GridSample(x, g) y = Pad(t, pads)"
    constants = {"s": 0.03125, "o": np.int8(0), "pads": [0, 0, 1, 0, 0, 0, 1, 1]}
    return model("float[N,2,3,3] a, float[N,2,3,2] g", body, 16, outputs="y, z", **constants)


def sampled_for_two(joined):
    body = f"g = GridSample(x, grid) q = QuantizeLinear(g, s, o) z = DequantizeLinear(q, s, o) y = Concat<axis=1>(u, {joined})"
    inputs = "float[3,2,3,4] x, float[3,2,3,2] grid, float[3,2,2,3] u"
    return model(inputs, body, 16, outputs="y, z", s=0.0625, o=np.int8(0))


def after_a_branch(read):
    choice = "If<then_branch = t () => (float[3] p) { p = Abs(x) }, else_branch = e () => (float[3] q) { q = Sin(x) }>"
    body = f"b (int64 i, bool go, float[3] s) => (bool on, float[3] t) {{ on = Identity(go) t = Add(s, {read}) }}"
    body = f"n = Size(m) a = {choice}(flag) c = Neg(a) y = Loop<body = {body}>(n, yes, x)"
    return model("float[3] x, float[M] m, bool flag", body, outputs="float[3] y", yes=True)


def resized_stack(channels):
    step = "b (int64 i, bool go) => (bool on, float[?,1,9] o) { on = Identity(go) o = Neg(x) }"
    body = f"""
        n = Size(m) l = Loop<body = {step}>(n, yes) s = Shape<end=2>(l) more = Add(s, extra)
        sizes = Concat<axis=0>({channels}, sides) y = Resize<nearest_mode="floor">(l, , , sizes)"""
    return model("float[N,1,9] x, float[M] m", body, 16, "float[?,?,3,18] y", yes=True, extra=[0, 6], sides=[3, 18])


def cut_and_doubled(axis):
    body = """
        a, b = Split<num_outputs=2>(x) s = Shape(b) n, m = Split<num_outputs=2>(s) d = Sub(m, n) e = Sub(d, one)
        c = Slice(v, zero, e, axis) y = Resize<nearest_mode="floor">(c, , scales)"""
    return model("float[N,M] x, float[1,1,2,1] v", body, 18, zero=[0], one=[1], axis=[axis], scales=[1.0, 1, 2, 2])


def resized_sequence(read):
    body = f"""
        s = Shape(x) n = Sub(s, one) sizes = Concat<axis=0>(one, n, five)
        t = Resize<coordinate_transformation_mode="align_corners", nearest_mode="floor">(v, , , sizes)
        all, y = RNN<hidden_size=3>(t, w, r, , , h) z = Neg({read})"""
    constants = {"one": [1], "five": [5], "w": weights(1, 3, 5), "r": weights(1, 3, 3)}
    return model("float[N] x, float[1,M,1] v, float[1,M,3] h", body, outputs="t, y, z", **constants)


def shifted_line(tail, offset):
    return model("float[N,4,5] x", f"t = Conv(x, w) {tail}", w=weights(2, 4, 1), c=offset)


def normalised(op, shape):
    return model(f"float[{shape}] x", f"y = {op}(x, scale, bias)", 21, scale=weights(2), bias=weights(2, seed=1))


def counted(start):
    body = "b (int64 i, bool go, int64[?,?,?] s) => (bool on, int64[?,?,?] t) { on = Identity(go) t = Add(s, s) }"
    body = f"n = Size(m) {start} y = Loop<body = {body}>(n, yes, r)"
    return model("int64[N,4] x, float[M] m", body, 11, outputs="int64[?,?,?] y", yes=True)


def one_term(rows):
    body = "n = Shape(x) e = Expand(v, n) s = Sigmoid(e) c = Slice(s, back, n) y = MatMul(c, w)"
    return model("float[N] x, float[1] v", body, outputs="float[4] y", back=[-rows], w=weights(rows, 4))


def flipped(end):
    body = "c = Pad(x, crop) y = Slice(c, back, end, zero, back)"
    return model("float[N] x", body, outputs="float[?] y", crop=[0, -5], back=[-1], end=[end], zero=[0])


def lone_element(scale):
    body = "d = DequantizeLinear<axis=0>(x, s, z) y = Squeeze(d)"
    return model("int8[1,1] x", body, outputs="float y", s=np.float32(scale), z=np.zeros_like(scale, np.int8))


def picked(pick, scale):
    body = f"q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) {pick}"
    return model("float[4,N,M] x", body, outputs="float y", s=np.float32(scale), flat=[-1], first=0)


def quantised(activation):
    body = f"t = {activation}(x) y = QuantizeLinear(t, s, z)"
    return model("float[N,1,2,3] x", body, s=[0.125], z=np.int8([0]))


def repeated_and_mixed(other):
    body = f"s = Shape(u) c = Expand(x, s) n = Neg({other}) v = Where(flag, c, n) g = GatherND(v, place) e = Unsqueeze(g, zero) y = MatMul(e, w)"  # fmt: skip
    return model("float[N,6] x, float[M,N,6] u, bool flag", body, w=weights(2, 6, 4), place=[1, 0], zero=[0])


def shuffled(other, view="Reshape(t, shape)"):
    body = f"g = Gather(x, last) z = Neg({other}) t = Transpose<perm=[0,1,3,2]>(g) r = {view} y = Abs(r)"
    return model("float[2,2,2,3,4] x", body, outputs="y, z", last=-1, shape=[2, 2, -1], zero=[0])


def filled(other):
    body = f"s = Shape(x) y = ConstantOfShape<value=float[1]{{1}}>(s) z = {other}(y)"
    return model("float[N,M] x", body, outputs="y, z")


def beside_a_product(body, product="t = Transpose<perm=[0,2,1]>(u) z = MatMul(w, t)"):
    constants = {"w": weights(4, 3), "kernel": weights(4, 2, 2)}
    return model("float[N,3,M,4] x, float[N,2,3] u, float[N,2,3] v", f"{body} {product}", outputs="y, z", **constants)


def truths(last):
    body = f"s = Shape(x) f = Cast<to=1>(s) k = Cast<to=7>(f) c = ConstantOfShape<value=float[1]{{1}}>(k) d = Cast<to=9>(c) y = {last}(d, d)"  # fmt: skip
    return model("float[N] x", body)


def cancelled(first):
    body = f"d = {first} a = MatMul(d, w) e = Exp(u) b = MatMul(e, w) p = Unsqueeze(a, zero) q = Unsqueeze(b, zero) y = Concat<axis=0>(p, q, v)"  # fmt: skip
    return model("float[N,2,4] x, float[N,2,4] u, float[1,N,2,4] v", body, w=weights(4, 4), zero=[0])


def constant_sequence(other):
    body = f"y = RNN<hidden_size=2>(k, w, r, , , h) z = Sub({other}, s)"
    constants = {"k": weights(3, 2, 4), "other": weights(3, 2, 4, seed=1), "w": weights(1, 2, 4), "r": weights(1, 2, 2)}
    return model("float[1,2,2] h, float s", body, outputs="y, z", **constants)


def strided(op, pad):
    body = f"z = Unsqueeze(u, zero) y = {op}<kernel_shape=[2,2], strides=[2,2], pads=[1,{pad},1,1]>(x{', w' * (op == 'Conv')})"
    return model("float[N,2,M] u, float[N,3,3,M] x", body, outputs="z, y", zero=[0], w=weights(2, 3, 2, 2))


def chosen_sequence(source):
    body = f"q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) n = Neg({source}) c = Where(flag, {source}, n) y = RNN<hidden_size=3>(c, w, r)"  # fmt: skip
    constants = {"s": 0.5, "z": np.int8(0), "w": weights(1, 3, 2), "r": weights(1, 3, 3)}
    return model("float[N,1,2] x, bool flag", body, outputs="y, d", **constants)


def widened(source, op="LSTM", gates=4):
    body = f"f = Cast<to=1>(x) t = Transpose<perm=[1,0,2]>(f) y = {op}<hidden_size=8>(t, w, r)"
    return model(f"{source}[4,N,3] x", body, w=weights(1, gates * 8, 3), r=weights(1, gates * 8, 8))


def resized(combine):
    body = f"s = Shape(x) a, b = Split(s) m = {combine}(a, b) n = Concat<axis=0>(ones, m, b) e = Expand(v, n) y = Resize(e, , scales)"
    return model("float[N,M] x, float[1] v", body, outputs="float[1,1,?,?] y", ones=[1, 1], scales=[1.0, 1, 2, 2])


def reordered(op, last):
    body = f"p = {op}(x, c) a = {op}(p, u) q = {op}(x, u) b = {op}(q, {last}) y = Where(flag, a, b)"
    return model("float[5,3] x, float[5,3] u, bool flag", body, c=2.0, d=3.0)


def last_corner(columns):
    body = (
        "p = Add(c, x) t = Trilu(p, k) l = Slice(t, starts, ends, axes, steps) u, v = Split(l, parts) y = MatMul(v, w)"
    )
    bounds = {"starts": [-2, -1], "ends": [9, -1 - columns], "axes": [0, 1], "steps": [1, -1], "parts": [1, 1]}
    return model("float[N,3] x", body, 14, c=[1.0, 2, 3], k=-1, w=weights(columns, 4), **bounds)


def stacked(second):
    body = f"s = Sigmoid(x) a = MatMul(s, w) t = Tanh(x) b = MatMul(t, {second}) p = Unsqueeze(a, zero) q = Unsqueeze(b, zero) y = Concat<axis=0>(p, q)"
    return model("float[N,10] x", body, w=weights(10, 10), other=weights(10, 10, seed=1), zero=[0])


def halved(source):
    step = "g (int64 i, bool go, float[2,3] s, int64 c) => (bool on, float[2,3] t, int64 d) { t = Relu(s) d = Add(c, one) on = Less(d, m) }"
    body = f"n = Size(p) m = Size(q) z = Neg(x) a, k = Loop<body = {step}>(n, yes, z, zero) b = Abs(a) u, v = Split({source})"
    return model("float[2,3] x, float[N] p, float[M] q", body, outputs="int64 k, float[1,3] u, float[1,3] v", yes=True, zero=0, one=1)  # fmt: skip


# By limit: a graph on which the builder has an internal error, a near miss, and the lengths of N and M.
INTERNAL_ERRORS = {
    "loop-from-view": (looped("r = Unsqueeze(x, one)"), looped("r = Constant<value=float[1,1,2]{1,2}>()"), [(2, 2), (3, 3)]),
    "loop-from-view, after a Conv": (beside_a_loop("r"), beside_a_loop("x"), [(2, 2), (5, 5)]),
    "loop-invariant": (overwriting("Relu(p)"), overwriting("Add(s, p)"), [(2, 2), (3, 3)]),
    "loop-single-step": (decoder("last"), decoder("x"), [(2, 2), (4, 3)]),
    "grid-sample-fusion": (sampled("N"), sampled(3), [(2, 2), (3, 3)]),
    "grid-sample-fusion, with a scale": (sampled_and_quantised("N"), sampled_and_quantised(2), [(2, 2), (3, 4)]),
    "loop-from-view, of integers in opset 11": (counted("r = Unsqueeze<axes=[1]>(x)"), counted("r = Constant<value=int64[1,1,2]{1,2}>()"), [(2, 2), (3, 3)]),
    "grid-sample-shared": (sampled_and_summed("x"), sampled_and_summed("u"), [(1, 1)]),
    "recurrent-dequantised, in reverse": (dequantised("2,N,3", "reverse"), dequantised("2,2,3", "reverse"), [(2, 2), (3, 3)]),
    "matmul-one-term, of a computed row": (scaled_row(1), scaled_row(2), [(2, 2), (4, 4)]),
    "fixed-loop-from-view": (two_searches("a"), two_searches("given"), [(4, 2), (5, 3)]),
    "grid-sample-shared, with a scale": (sampled_and_padded("x"), sampled_and_padded("a"), [(3, 3), (4, 4)]),
    "grid-sample-shared, after a Softmax": (sampled_and_padded("x", "Softmax<axis=1>"), sampled_and_padded("a", "Softmax<axis=1>"), [(3, 3), (4, 4)]),
    "grid-sample-readers": (sampled_for_two("g"), sampled_for_two("u"), [(1, 1)]),
    "loop-after-loop, after a branch": (after_a_branch("a"), after_a_branch("c"), [(2, 2), (3, 3)]),
    "loop-resize, of dynamic channels": (resized_stack("more"), resized_stack("s"), [(2, 2), (5, 3)]),
    "resize-cut-batch": (cut_and_doubled(0), cut_and_doubled(2), [(3, 3), (5, 4)]),
    "loop-measured-input, beside a recurrent layer": (resized_sequence("v"), resized_sequence("x"), [(2, 1), (6, 5)]),
    "conv-one-offset": (shifted_line("y = Sum(t, c)", 1.5), shifted_line("y = Sum(t, c)", [[1.5], [2]]), [(3, 3), (4, 4)]),
    "conv-one-offset, before rounding": (shifted_line("s = Add(t, c) y = Floor(s)", 0.5), shifted_line("s = Mul(t, c) y = Floor(s)", 0.5), [(3, 3), (4, 4)]),
    "norm-of-one": (normalised("InstanceNormalization", "N,2,1"), normalised("InstanceNormalization", "N,2,2"), [(2, 2), (3, 3)]),
    "norm-of-one, in groups": (normalised("GroupNormalization<num_groups=2>", "N,2,1,1"), normalised("GroupNormalization<num_groups=1>", "N,2,1,1"), [(2, 2), (3, 3)]),
    "gather-fusion": (shuffled("g"), shuffled("x"), [(1, 1)]),
    "gather-fusion, with a new axis": (shuffled("g", "Unsqueeze(t, zero)"), shuffled("x", "Unsqueeze(t, zero)"), [(1, 1)]),
    "filled-output": (filled("Transpose"), filled("Neg"), [(1, 1), (9, 9)]),
    "squeezed-output": (beside_a_product("c = Conv(v, kernel) y = Exp(c)"), beside_a_product("y = Conv(v, kernel)"), [(2, 2), (3, 3)]),
    "squeezed-output, of labels": (beside_a_product("y = ArgMax<axis=3, keepdims=0>(x)"), beside_a_product("y = ArgMax<axis=3, keepdims=0>(x)", "z = Neg(u)"), [(2, 2), (3, 3)]),
    "squeezed-output, of a sum": (beside_a_product("r = ReduceMean<axes=[3], keepdims=0>(x) y = Exp(r)"), beside_a_product("y = Exp(u)"), [(2, 2), (3, 3)]),
    "equal-truths": (truths("Equal"), truths("And"), [(5, 5)]),
    "same-operands": (cancelled("Sub(x, x)"), cancelled("Sub(x, u)"), [(1, 1), (3, 3)]),
    "same-operands, in a quotient": (cancelled("Div(x, x)"), cancelled("Div(x, u)"), [(1, 1), (3, 3)]),
    "recurrent-constant": (constant_sequence("k"), constant_sequence("other"), [(1, 1)]),
    "matmul-one-term": (one_term(1), one_term(2), [(2, 1), (1, 1)]),
    "slice-overflow": (flipped(-(2**63) + 1), flipped(-(2**31)), [(7, 1), (9, 1)]),
    "dequantised-scalar": (lone_element([0.5]), lone_element(0.5), [(1, 1)]),
    "dequantised-scalar, the largest": (picked("y = ReduceMax<keepdims=0>(d)", [0.5]), picked("y = ReduceSum<keepdims=0>(d)", [0.5]), [(2, 2), (3, 3)]),
    "dequantised-scalar, the first": (picked("r = Reshape(d, flat) y = Gather(r, first)", [0.5]), picked("r = Reshape(d, flat) y = Gather(r, first)", 0.5), [(2, 2), (3, 3)]),
    "quantised-threshold": (quantised("ThresholdedRelu"), quantised("Relu"), [(2, 2), (3, 3)]),
    "loop-after-loop": (two_loops("a"), two_loops("c"), [(2, 2), (3, 3)]),
    "loop-elu": (recurrent("Elu"), recurrent("Relu"), [(1, 1)]),
    "recurrent-dequantised": (dequantised("2,N,3"), dequantised("2,2,3"), [(2, 2), (3, 3)]),
    "slice-steps-given": (sliced(np.int32), sliced(np.int64), [(1, 1)]),
    "quantised-pool-channels": (pooled("2,N,4,4"), pooled("N,2,4,4"), [(2, 2), (3, 3)]),
    "concat-quotient": (joined(3), joined(1), [(2, 1), (3, 2)]),
    "loop-length-casts": (two_means("g"), two_means("c"), [(2, 2), (5, 5)]),
    "loop-length-casts, in a window": (windowed("Blackman"), windowed("Hann"), [(4, 4), (6, 6)]),
    "loop-length-casts, in two windows": (windowed("Hann", "b = Shape(z) k = Gather(b, zero) w = HannWindow(k) y = Mul(v, w)"), windowed("Hann"), [(4, 4), (6, 6)]),
    "loop-measured-input": (tiled("u = Neg(v)"), tiled("e = ReduceSum(x) f = ReduceSum(m) u = Sum(v, e, f)"), [(2, 2), (3, 3)]),
    "loop-from-view, through a choice": (chosen_start("ReduceMax<axes=[2], keepdims=0>(x)"), two_loops("c"), [(2, 2), (3, 3)]),
    "loop-resize": (upsampled([1.0, 1.0, 2.0]), upsampled([1.0, 1.0, 2.0], "1,0,2"), [(2, 2), (5, 5)]),
    "loop-resize, before the dynamic axis": (upsampled([1.0, 2.0, 1.0]), upsampled([1.0, 2.0, 1.0], "0,2,1"), [(2, 2), (5, 5)]),
    "recurrent-widened": (widened("float16"), widened("int32"), [(2, 2), (3, 3)]),
    "recurrent-widened, in a GRU": (widened("float16", "GRU", 3), widened("float", "GRU", 3), [(2, 2), (3, 3)]),
    "resize-difference": (resized("Sub"), resized("Add"), [(7, 5), (9, 8)]),
    "loop-split": (halved("a"), halved("b"), [(2, 2), (4, 3)]),
    "same-choices": (reordered("Add", "c"), reordered("Add", "d"), [(2, 2), (3, 3)]),
    "same-choices, of a product": (reordered("Mul", "c"), reordered("Mul", "d"), [(2, 2), (3, 3)]),
    "matmul-one-term, cut from a dynamic shape": (last_corner(1), last_corner(2), [(2, 2), (3, 3)]),
    "stacked-products": (stacked("w"), stacked("other"), [(2, 2), (4, 4)]),
    "window-quotient": (strided("MaxPool", 1), strided("MaxPool", 0), [(3, 4), (5, 5)]),
    "window-quotient, of a Conv": (strided("Conv", 1), strided("Conv", 0), [(3, 4), (5, 5)]),
    "window-quotient, of a mean": (strided("AveragePool", 1), strided("AveragePool", 0), [(3, 4), (5, 5)]),
    "recurrent-dequantised, through a choice": (chosen_sequence("d"), chosen_sequence("x"), [(3, 3), (5, 5)]),
    "loop-to-view": (turned("Identity"), turned("Neg"), [(2, 2), (5, 3)]),
    "repeated-rows": (repeated("Expand(row, s)", "Slice(c, one, two, zero)"), repeated("Expand(row, s)", "Neg(c)"), [(2, 2), (5, 5)]),
    "repeated-rows, of a fill": (repeated("ConstantOfShape<value=float[1]{2}>(s)", "Slice(c, one, two, zero)"), repeated("ConstantOfShape(s)", "Add(c, x)"), [(2, 2), (5, 5)]),
    "repeated-rows, through a choice": (repeated_and_mixed("c"), repeated_and_mixed("u"), [(3, 2), (4, 3)]),
    "half-shape-unsure": (through_half(10), through_half(6), [(4, 4), (5, 6)]),
}  # fmt: skip


@pytest.mark.parametrize("case", INTERNAL_ERRORS)
def test_an_internal_error_of_the_builder_is_avoided(case):
    (proto, near_miss, lengths), limit = INTERNAL_ERRORS[case], case.split(",")[0]
    feeds = [random_feeds(proto, N=n, M=m) for n, m in lengths]
    probe = Probe(limit, limit, proto, list(zip(feeds, run(proto, feeds))))
    assert rtx.judge("rtx", proto.SerializeToString(), probe.samples).status != "right"
    result = onnxfit.fix(proto, "trt-rtx", verify=False)
    assert result.ok and {found.fixed for found in result.findings if found.limit == limit} == {True}
    assert_right_if_accepted(probe)
    assert limit not in {found.limit for found in findings(near_miss, "trt-rtx")}


@pytest.mark.parametrize(("image", "is_known"), [("Identity(l)", False), ("Mul(total, plane)", True)])
def test_an_image_of_unknown_sides_is_resized_by_gathers_after_a_loop(image, is_known):
    step = "b (int64 i, bool go) => (bool on, float[1,?,?] o) { on = Identity(go) o = Max(r, r) }"
    body = f"""
        s = Shape(x) d = Div(s, steps) w = Mul(d, steps) q = Sub(s, w) t = Add(q, shifts) r = Reshape(v, t)
        n = Size(m) l = Loop<body = {step}>(n, yes) total = ReduceMax(l) plane = Unsqueeze(x, one)
        image = {image} large = Resize<mode="linear">(image, , scales) y = Neg(large)"""
    constants = {"steps": [1, 4, 4], "shifts": [1, 0, -1], "scales": [1.0, 1, 2, 2], "one": [1]}
    proto = model("float[2,N,M] x, float[K] v, float[L] m", body, 13, "float[?,1,?,?] y", yes=True, **constants)
    feeds = [random_feeds(proto, N=7, M=6, K=3, L=2), random_feeds(proto, N=9, M=7, K=2, L=3)]
    probe = Probe("sides", "sides", proto, list(zip(feeds, run(proto, feeds))))
    assert is_known or rtx.judge("rtx", proto.SerializeToString(), probe.samples).status == "refused"
    assert ("Resize" in ops(onnxfit.fix(proto, "trt-rtx", verify=False).model)) == is_known
    assert_right_if_accepted(probe)


def test_halves_are_normalised_as_floats():
    proto = model("float16[4,2,3] x", "y = MeanVarianceNormalization<axes=[2]>(x)", outputs="float16[4,2,3] y")
    feed = random_feeds(proto)
    x = np.float32(feed["x"])
    samples = [(feed, {"y": np.float16((x - x.mean(2, keepdims=True)) / x.std(2, keepdims=True))})]
    assert rtx.judge("rtx", proto.SerializeToString(), samples).status == "refused"
    assert_right_if_accepted(Probe("halves", "halves", proto, samples, 1e-2, 1e-2))
    assert ops(onnxfit.fix(proto, "trt-rtx", verify=False).model) == {"Cast": 2, "MeanVarianceNormalization": 1}
    assert not findings(proto, "trt-10.3")


def test_an_inner_loop_goes_on_reading_what_the_outer_one_passes_on():
    proto = around_a_loop("a")
    assert "invariant-state" in onnxfit.fix(proto, "trt-10.3", verify=False).rewrites
    assert "invariant-state" not in onnxfit.fix(proto, "trt-rtx", verify=False).rewrites
    feeds = [random_feeds(proto, N=n, M=n) for n in (2, 3)]
    assert_right_if_accepted(Probe("nested", "nested", proto, list(zip(feeds, run(proto, feeds)))))


@pytest.mark.parametrize("other", ["s", "mask"])
def test_bits_of_lengths_are_combined_beside_quantised_weights(other):
    body = f"s = Shape(x) n = BitwiseOr(s, {other}) y = ConstantOfShape(n) z = DequantizeLinear(q, scale)"
    constants = {"q": np.int8([[1, 2], [3, 4]]), "scale": 0.5, "mask": [1, 12, 2]}
    proto = model("float[N,M,N] x", body, 18, outputs="float[?,?,?] y, z", **constants)
    assert "bitwise" in onnxfit.fix(proto, "trt-rtx", verify=False).rewrites
    feeds = [random_feeds(proto, N=n, M=n + 1) for n in (2, 5)]
    assert_right_if_accepted(Probe("bits", "bits", proto, list(zip(feeds, run(proto, feeds)))))


@pytest.mark.parametrize(("op", "gates"), [("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize(("batch", "hidden", "is_doubled"), [(1, 3, True), (2, 3, False), (1, 8, False)])
def test_a_tiny_recurrent_layer_runs_on_two_samples(op, gates, batch, hidden, is_doubled):
    constants = {
        "w": weights(1, gates * hidden, 4),
        "r": weights(1, gates * hidden, hidden),
        "n": np.int32([9] * batch),
    }
    body = f"y, last = {op}<hidden_size={hidden}>(x, w, r, , n, h)"
    proto = model(f"float[12,{batch},4] x, float[1,{batch},{hidden}] h", body, outputs="y, last", **constants)
    assert ("two-samples" in onnxfit.fix(proto, "trt-rtx", verify=False).rewrites) == is_doubled
    feeds = [random_feeds(proto)]
    assert_right_if_accepted(Probe(op, op, proto, list(zip(feeds, run(proto, feeds)))))


def test_a_tiny_recurrent_layer_gets_two_samples_before_it_is_unrolled():
    body = 'y = LSTM<hidden_size=3, direction="reverse", activations=["Sigmoid","Tanh","HardSigmoid"], activation_alpha=[0.3], activation_beta=[0.4]>(x, w, r, , n)'
    proto = model("float[9,1,1] x, int32[1] n", body, w=weights(1, 12, 1), r=weights(1, 12, 3))
    assert {"two-samples", "recurrence"} <= set(onnxfit.fix(proto, "trt-rtx", verify=False).rewrites)
    feeds = [{"x": weights(9, 1, 1), "n": np.int32([7])}]
    assert_right_if_accepted(Probe("unrolled", "unrolled", proto, list(zip(feeds, run(proto, feeds)))))


@pytest.mark.parametrize(("other_end", "is_shared"), [("end", True), ("later", False)])
def test_what_both_branches_compute_moves_out_so_that_their_shapes_are_known_to_agree(other_end, is_shared):
    then, otherwise = "a = Slice(x, zero, end, one)", f"b = Slice(x, zero, {other_end}, one) n = Neg(b)"
    body = f"later = Abs(end) y = If<then_branch = t () => (float[2,?] a) {{ {then} }}, else_branch = e () => (float[2,?] n) {{ {otherwise} }}>(c)"
    proto = model("float[2,N] x, int64[1] end, bool c", body, outputs="float[2,?] y", zero=[0], one=[1])
    feeds = [{"x": weights(2, n), "end": np.array([n - 1]), "c": np.array(n == 3)} for n in (3, 6)]
    result = onnxfit.fix(proto, "trt-rtx", verify=False)
    assert ("shared-branch-work" in result.rewrites) == is_shared
    if is_shared:
        assert ops(result.model) == {"Slice": 1, "Neg": 1, "Where": 1}
        assert_right_if_accepted(Probe("shared", "shared", proto, list(zip(feeds, run(proto, feeds)))))


@pytest.mark.parametrize("name", single.ids()[::12])
def test_a_single_node(name):
    assert_right_if_accepted(single.probe(name))


@pytest.mark.parametrize("index", range(20))
def test_a_graph(index):
    assert_right_if_accepted(graphs.graph(f"graph-{index}"))


@pytest.mark.parametrize("factor", [1.0, 0.5])
def test_a_choice_between_floats_in_a_shape_is_made_on_integers(factor):
    body = "s = Shape(x) f = Cast<to=1>(s) g = Mul(f, k) c = Less(two, s) w = Where(c, g, one) n = Cast<to=7>(w) y = Expand(z, n)"
    proto = model("float[N,M] x, float[1] z", body, k=factor, two=2, one=1.0)
    feeds = [random_feeds(proto, N=length, M=length + 3) for length in (2, 5)]
    assert "integer-choice" in onnxfit.fix(proto, "trt-rtx").rewrites
    assert "integer-choice" not in onnxfit.fix(proto, "trt-10.3").rewrites
    assert onnxfit.fix(proto, "trt-rtx").ok
    assert_right_if_accepted(Probe("choice", "choice", proto, list(zip(feeds, run(proto, feeds)))))
