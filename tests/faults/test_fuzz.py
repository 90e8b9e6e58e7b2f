"""Damaged files against `onnx.load`. `pytest tests/faults/test_fuzz.py --seeds 1000` goes on for longer."""

import runpy
from pathlib import Path

import onnx
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from support import model, weights

import onnxfit
from onnxfit.files.protos import tensors_in
from onnxfit.files.read import open_model
from onnxfit.files.texts import escape_descriptions
from onnxfit.files.write import whole_proto

BRANCHES = "a = Add(x, w) y = If(c) <then_branch=t () => (float[2050] p) { p = Mul(a, k) }, else_branch=e () => (float[2050] q) { q = Neg(a) }>"
LARGE = model("float[2050] x, bool c", BRANCHES, w=weights(2050))
LARGE.graph.node[1].attribute[0].g.initializer.append(onnx.numpy_helper.from_array(weights(2050, seed=1), "k"))
DETECTOR = runpy.run_path(Path(__file__).parents[2] / "examples/make_detector.py")["detector"]()
SMALL = model(
    "float[N,2,4,4] x",
    '[conv] c = Conv<pads=[1,1,1,1]>(x, w) r = Resize<mode="linear">(c, "", f) s = Reshape(r, n) y = Softmax<axis=1>(s)',
    w=weights(1, 2, 3, 3),
    f=[1.0, 1, 2, 2],
    n=[-1, 64],
)
onnx.helper.set_model_props(SMALL, {"names": "{0: 'a'}"})


@st.composite
def damaged(draw, proto):
    """Changes fall outside the weights, where they mean something."""
    data = bytearray(proto.SerializeToString())
    raw = [tensor.raw_data for tensor in tensors_in(proto) if len(tensor.raw_data) > 64]
    inside = {at for blob in raw for start in [data.find(blob)] for at in range(start + 4, start + len(blob) - 4)}
    places = st.sampled_from([at for at in range(len(data)) if at not in inside])
    for at in sorted(draw(st.lists(places, min_size=1, max_size=3)), reverse=True):
        kind = draw(st.sampled_from(["byte"] * 6 + ["bit"] * 6 + ["insert", "delete", "cut", "repeat"]))
        if kind in ("byte", "bit"):
            data[at : at + 1] = [
                draw(st.integers(0, 255)) if kind == "byte" else sum(data[at : at + 1]) ^ 1 << draw(st.integers(0, 7))
            ]
        else:
            data[at:] = {
                "insert": draw(st.binary(min_size=1, max_size=11)) + data[at:],
                "delete": data[at + 1 :],
                "cut": b"",
                "repeat": data[at:] + data,
            }[kind]
    return bytes(data)


def fuzz(random, proto, examples, attempt):
    seed(int(random.integers(1 << 30)))(
        settings(max_examples=examples, derandomize=False)(given(damaged(proto))(attempt))
    )()


@pytest.mark.parametrize("proto", [LARGE, DETECTOR], ids=["large", "detector"])
def test_the_same_model_or_a_clean_refusal(tmp_path, random, proto):
    def attempt(data):
        (path := tmp_path / "m.onnx").write_bytes(data)
        try:
            theirs = onnx.load(path, load_external_data=False)
        except DecodeError:
            theirs = None
        try:
            source = open_model(path)
        except onnxfit.ModelFileError:
            return
        assert theirs is not None
        escape_descriptions(theirs)
        assert whole_proto(source.skeleton, source.store).SerializeToString() == theirs.SerializeToString()

    fuzz(random, proto, 150, attempt)


@pytest.mark.parametrize("line", ["inspect m.onnx", "fix m.onnx -t trt-7.1 -o o.onnx --no-verify --report r.html"])
def test_no_damage_ends_in_a_traceback(command, random, line):
    def attempt(data):
        Path("m.onnx").write_bytes(data)
        status, said = command(line)
        assert status in (0, 1, 2) and "error: internal error" not in said

    fuzz(random, SMALL, 60, attempt)


def test_a_description_may_be_in_another_encoding_and_a_name_may_not(command):
    proto = model("float[2] x", "[NAME] y = HardSwish(x)", 14)
    proto.graph.node[0].doc_string = proto.producer_name = proto.metadata_props.add(key="k").value = "TEXT"
    Path("m.onnx").write_bytes(proto.SerializeToString().replace(b"TEXT", b"caf\xe9"))
    assert command("inspect m.onnx --json")[1]["metadata"] == {"k": r"caf\xe9"}
    assert command("fix m.onnx -t trt-7.1 -o o.onnx")[0] == 0 and onnx.load("o.onnx").producer_name == r"caf\xe9"
    onnx.checker.check_model("o.onnx")
    Path("m.onnx").write_bytes(proto.SerializeToString().replace(b"NAME", b"caf\xe9"))
    assert "is not UTF-8" in command("inspect m.onnx")[1]


def test_weights_in_an_attribute_that_misstates_its_type(tmp_path):
    proto = onnx.ModelProto.FromString(LARGE.SerializeToString())
    proto.graph.node[1].attribute[0].type = onnx.AttributeProto.INT
    onnx.save(proto, tmp_path / "m.onnx")
    source = open_model(tmp_path / "m.onnx")
    assert whole_proto(source.skeleton, source.store) == proto


@pytest.mark.parametrize(
    "node",
    [
        "MaxPool<kernel_shape=[2.0,2.0]>(x)",
        "AveragePool<kernel_shape=[2,2], pads=[0.5,0.5,0.5,0.5]>(x)",
        "Transpose<perm=1>(x)",
    ],
)
def test_attributes_that_make_no_shape(command, node):
    proto = model("float[1,2,4,4] x", "y = Relu(x)")
    proto.graph.node[0].CopyFrom(onnx.parser.parse_node(f"y = {node}"))
    onnx.save(proto, "m.onnx")
    assert command("inspect m.onnx")[0] == 0
    status, said = command("fix m.onnx -t trt-8.2 -o o.onnx")
    assert status == 1 and "internal error" not in said and not Path("o.onnx").exists()
