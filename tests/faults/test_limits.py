"""Past each stated limit, under a cap on memory and processor time."""

import io
import os
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import onnx
import pytest
from onnx import helper
from support import model, weights

from onnxfit import limits

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
PICTURE = model("float[1,3,8,8] x", "y = Relu(x)")


@pytest.fixture
def capped(tmp_path):
    import resource

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    def call(line, data):
        (tmp_path / "m.onnx").write_bytes(data if isinstance(data, bytes) else data.SerializeToString())
        variables = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        done = subprocess.run(
            [sys.executable, "-m", "onnxfit", *line.split()],
            cwd=tmp_path,
            preexec_fn=cap,
            env=variables,
            capture_output=True,
            text=True,
        )
        return done.returncode, done.stdout + done.stderr

    return call


def field(number, body):
    size, head = len(body), bytearray([number << 3 | 2])
    while size >= 128:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + body


def nested(depth):
    body = "y0 = Neg(x)"
    for level in range(depth):
        other = f"else_branch=e{level} () => (float[2] z{level}) {{ z{level} = Abs(x) }}"
        body = f"y{level + 1} = If(c) <then_branch=t{level} () => (float[2] y{level}) {{ {body} }}, {other}>"
    return model("float[2] x, bool c", body, outputs=f"float[2] y{depth}", infer=False)


def test_too_many_nodes(capped):
    status, said = capped("check m.onnx", b"\x08\x07" + field(7, b"\x0a\x00" * 20_000_000))
    assert status == 2 and "more than 500,000 nodes" in said


@pytest.mark.parametrize("first, cause", [("Neg", "more than 500,000 nodes"), ("f3", "call themselves")])
def test_functions_that_stand_for_too_many(capped, first, cause):
    proto = model("float[2] x", "y = org.example.f60(x)", outputs="float[2] y", infer=False)
    for n in range(61):
        op, domain = (f"f{n - 1}", "org.example") if n else (first, "" if first == "Neg" else "org.example")
        nodes = [helper.make_node(op, [a], [b], domain=domain) for a, b in ("am", "mb")]
        proto.functions.append(helper.make_function("org.example", f"f{n}", ["a"], ["b"], nodes, proto.opset_import))
    status, said = capped("simplify m.onnx o.onnx", proto)
    assert status == 2 and cause in said


def test_nesting_at_the_limit_and_past_it(capped):
    assert capped("fix m.onnx -t trt-10.3 -o o.onnx", nested(limits.MOST_NESTING))[0] == 0
    for depth in (40, 5000):
        graph = b""
        for _ in range(depth):
            graph = field(1, field(5, field(6, graph) + b"\xa0\x01\x05"))
        for data in (b"\x08\x07" + field(7, graph), nested(limits.MOST_NESTING + 1)):
            status, said = capped("check m.onnx", data)
            assert status == 2 and "more than 16 deep" in said


@pytest.mark.parametrize(
    "proto, cause",
    [
        (
            model("float[1] x", "c = ConstantOfShape(s) r = ReduceSum(c) y = Add(x, r)", s=[100_000, 100_000]),
            "limit of 4 GiB",
        ),
        (model("float[100000,100000] x", "y = Shape(x)"), "generated elements"),
    ],
)
def test_tensors_too_large_to_fold_or_to_generate(capped, tmp_path, proto, cause):
    status, said = capped("simplify m.onnx o.onnx --strict", proto)
    assert status == 1 and cause in said and "Not verified" in said
    assert capped("simplify m.onnx o.onnx --no-verify", proto)[0] == 0 and (tmp_path / "o.onnx").stat().st_size < 1000


@pytest.mark.parametrize("side", [12_000, 60_000])
def test_a_picture_that_is_too_large(capped, tmp_path, side):
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(bytes(99)), b"IEND"]
    (tmp_path / "p.png").write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + b"".join(struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    )
    assert capped("run m.onnx --inputs p.png", PICTURE) == (
        2,
        "error: p.png has more than 134,217,728 pixels, which is onnxfit's limit\n",
    )


def test_an_input_too_large_for_a_picture(capped, pictures):
    for line in ("run m.onnx --inputs pictures", "detect m.onnx --source pictures"):
        status, said = capped(line, model("float[1,3,90000,90000] x", "y = Relu(x)"))
        assert status == 2 and "pixels, which is onnxfit's limit" in said


def test_arrays_that_promise_too_much(capped, tmp_path):
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": (1 << 40,)}
    )
    (tmp_path / "x.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    for file in ("x.npy", "x.npz"):
        status, said = capped(f"run m.onnx --inputs {file}", PICTURE)
        assert status == 2 and "more than 4 GiB of arrays" in said


def test_yaml_aliases_that_stand_for_billions(capped, detector, pictures, tmp_path):
    lines = [
        "a0: &a0 [1, 2]",
        *(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]" for n in range(1, 30)),
        "anchors: *a29",
        "names: *a29",
    ]
    (tmp_path / "d.yaml").write_text("\n".join(lines))
    for flag, cause in (("--anchors", "pairs of width"), ("--labels", "neither a list")):
        status, said = capped(f"detect m.onnx --source pictures {flag} d.yaml", detector("yolov5-raw"))
        assert status == 2 and cause in said


def test_a_length_that_sums_a_term_for_each_class(capped):
    parts = " ".join(
        f"k{n} = Greater(x, w{n}) i{n} = NonZero(k{n}) s{n} = Slice(i{n}, zero, most, one)" for n in range(90)
    )
    body = f"{parts} all = Concat<axis=1>({', '.join(f's{n}' for n in range(90))}) y = Slice(all, zero, most, one)"
    proto = model("float[9] x", body, zero=[0], one=[1], most=[300], **{f"w{n}": weights(9, seed=n) for n in range(90)})
    onnx.checker.check_model(proto)
    assert capped("simplify m.onnx o.onnx", proto)[0] == 0
