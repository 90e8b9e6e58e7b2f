import os
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper, parser
from support import assert_same, model, weights

import onnxfit
from onnxfit.files import write
from onnxfit.files.encode import encode_model
from onnxfit.files.read import open_model
from onnxfit.files.texts import escape_descriptions

LAYER = model("float[2,64] x", "y = MatMul(x, w)", w=weights(64, 64))


def awkward_model():
    """Unsorted nodes, duplicate names, a subgraph, a function, sparse and typed data, and large tensors everywhere."""
    proto = parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18, "local": 1], producer_name: "test"> main (float[N] x, float[2] w) => (float[N] y)
        <float[2] w = {1, 2}, float[2] w = {3, 4}, string[1] s = {"text"}, float[N] h> {
            [twice] y = If(c) <then_branch = a () => (p) { p = Add(h, x) }, else_branch = b () => (q) { q = local.F(ghost) }>
            [twice] h = Relu(x) h = Clip(h, , w) }
        <domain: "local", opset_import: ["": 18]> F(p) => (q) { q = Neg(p) }""")
    large = [numpy_helper.from_array(weights(3000, seed=seed), f"large{seed}") for seed in range(4)]
    proto.graph.initializer.append(large[0])
    proto.graph.node.append(helper.make_node("Constant", [], ["c"], value=large[1], doc_string="kept"))
    proto.graph.node[0].attribute[0].g.initializer.append(large[2])
    proto.functions[0].node.append(helper.make_node("Constant", [], ["k"], value=large[3]))
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(np.float32([1]), "sp"), numpy_helper.from_array(np.int64([0])), [4]
    )
    proto.graph.sparse_initializer.append(sparse)
    proto.graph.node[1].metadata_props.add(key="k", value="v")
    return proto


def round_trip(source, path):
    opened = open_model(source)
    write.write_model(encode_model(opened.load()), opened.store, path)
    return onnx.load(path)


def test_an_untouched_model_round_trips_to_the_same_bytes(tmp_path):
    proto = awkward_model()
    onnx.save(proto, tmp_path / "in.onnx")
    assert round_trip(tmp_path / "in.onnx", tmp_path / "out.onnx") == proto
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "in.onnx").read_bytes()
    assert round_trip(proto, tmp_path / "again.onnx") == proto


def test_large_tensors_stay_on_disk(tmp_path):
    onnx.save(awkward_model(), tmp_path / "in.onnx")
    assert open_model(tmp_path / "in.onnx").skeleton.ByteSize() < 1000


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 420), st.integers(0, 255)), max_size=3), st.none() | st.integers(0, 49000))
def test_damaged_bytes_give_the_same_model_as_onnx_or_a_clean_refusal(tmp_path_factory, changes, length):
    data = bytearray(awkward_model().SerializeToString())
    for position, byte in changes:
        data[position] = byte
    path = tmp_path_factory.getbasetemp() / "damaged.onnx"
    path.write_bytes(data[:length])
    try:
        source = open_model(path)
    except onnxfit.ModelFileError as error:
        assert "damaged.onnx" in str(error) or "tensor" in str(error) or "external data file" in str(error)
    else:
        escape_descriptions(theirs := onnx.load(path))
        assert write.whole_proto(source.skeleton, source.store) == theirs


@pytest.fixture
def with_data_file(tmp_path):
    folder = tmp_path / "model folder"
    folder.mkdir()
    onnx.save(
        onnx.ModelProto.FromString(LAYER.SerializeToString()),
        folder / "m.onnx",
        save_as_external_data=True,
        location="m.data",
    )
    return folder / "m.onnx"


def test_an_external_data_file_is_taken_in_when_the_model_fits_in_one_file(with_data_file, tmp_path):
    assert round_trip(with_data_file, tmp_path / "out.onnx") == onnx.load(with_data_file)
    assert onnxfit.simplify(with_data_file, with_data_file).verification.status == "verified"
    assert_same(LAYER, onnx.load(with_data_file, load_external_data=False))


def test_a_model_over_the_limit_gets_an_external_data_file_that_never_overwrites_another(tmp_path, monkeypatch):
    monkeypatch.setattr(write, "PROTOBUF_LIMIT", 10_000)
    monkeypatch.setattr(write, "_CACHED_BYTES", 1_000)
    first = onnxfit.simplify(LAYER, tmp_path / "out.onnx")
    assert first.verification.status == "verified"
    assert_same(LAYER, onnx.load(tmp_path / "out.onnx"))
    second = onnxfit.simplify(
        model("float[2,64] x", "y = MatMul(x, w)", w=weights(64, 64, seed=1)), tmp_path / "out.onnx"
    )
    assert sorted(tmp_path.iterdir()) == sorted(
        [tmp_path / "out.onnx", *first.after.side_files, *second.after.side_files]
    )


def test_the_output_cannot_be_the_input_s_data_file(with_data_file):
    with pytest.raises(onnxfit.UsageError, match="holds the model's weights"):
        onnxfit.simplify(with_data_file, with_data_file.with_name("m.data"))


def test_missing_and_short_external_data_files(with_data_file):
    side = with_data_file.with_name("m.data")
    side.write_bytes(side.read_bytes()[:-1])
    with pytest.raises(onnxfit.ModelFileError, match=r"m\.data is too short"):
        onnxfit.inspect(with_data_file)
    side.unlink()
    with pytest.raises(onnxfit.ModelFileError, match=r"m\.data.* is missing"):
        onnxfit.inspect(with_data_file)


@pytest.mark.parametrize(
    "location", ["../outside.data", "sub/../../outside.data", "..\\outside.data", "{absolute}", "link.data"]
)
def test_an_external_data_file_outside_the_folder_is_not_read(with_data_file, location):
    outside = with_data_file.with_name("m.data").rename(with_data_file.parent.parent / "outside.data")
    with_data_file.with_name("link.data").symlink_to(outside)
    proto = onnx.load(with_data_file, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location.format(absolute=outside)
    with_data_file.write_bytes(proto.SerializeToString())
    with pytest.raises(onnxfit.ModelFileError, match="leaves the model's folder"):
        onnxfit.inspect(with_data_file)


def test_a_cache_of_symbolic_links_as_hugging_face_keeps_it(with_data_file, tmp_path):
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    for name, blob in (("m.onnx", "a1"), ("m.data", "b2")):
        (snapshot / name).symlink_to(
            os.path.relpath(with_data_file.with_name(name).rename(with_data_file.with_name(blob)), snapshot)
        )
    assert onnxfit.fix(snapshot / "m.onnx", "trt-8.2").verification.status == "verified"


def checkpoint(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", b"")


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "is empty"),
        (LAYER.SerializeToString()[:9000], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
        (b"\n\n<!DOCTYPE html><html>", "web page"),
        (pickle.dumps({}, 2), "PyTorch checkpoint"),
        (checkpoint, "PyTorch checkpoint"),
        (b"ptrt\0\0\0\0", "TensorRT engine"),
        (b"\x02\0\0\0{}ftrt", "TensorRT engine"),
        (b"\x1c\0\0\0TFL3", "TFLite"),
        (b"some notes about a model", "not an ONNX model"),
        (b"\x08\x07", "no graph"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are_and_the_output_stays(tmp_path, content, said):
    path, output = tmp_path / "model.onnx", tmp_path / "out.onnx"
    content(path) if callable(content) else path.write_bytes(content)
    output.write_bytes(b"earlier")
    with pytest.raises(onnxfit.ModelFileError, match=said):
        onnxfit.fix(path, "trt-8.2", output)
    assert output.read_bytes() == b"earlier" and len(list(tmp_path.iterdir())) == 2


def test_a_tensor_with_too_little_data():
    proto = onnx.ModelProto.FromString(LAYER.SerializeToString())
    proto.graph.initializer[0].CopyFrom(TensorProto(name="w", dims=[64, 64], data_type=1, raw_data=b"1234"))
    with pytest.raises(onnxfit.ModelFileError, match="'w' is damaged"):
        onnxfit.inspect(proto)


def test_a_source_that_changes_during_the_run(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(LAYER, path)

    def tamper(step):
        if step == "writing":
            path.write_bytes(path.read_bytes() + b"\0")

    with pytest.raises(onnxfit.ModelFileError, match="changed while"):
        onnxfit.simplify(path, tmp_path / "out.onnx", progress=tamper)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("fault", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_write_that_is_cut_short_leaves_the_old_output(tmp_path, monkeypatch, fault):
    def chunks(self, span):
        yield b"half"
        raise fault

    monkeypatch.setattr(write.WeightStore, "chunks", chunks)
    (tmp_path / "out.onnx").write_bytes(b"earlier")
    with pytest.raises((onnxfit.ModelFileError, KeyboardInterrupt)):
        onnxfit.simplify(LAYER, tmp_path / "out.onnx")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]
