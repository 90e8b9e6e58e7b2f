"""launch.txt and the configs: read by the real parsers, and run by a real shell against a FAKE trtexec."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from readers import flags_of, key_file, launch_lines, triton_config
from support import model, run, weights
from tritonclient.grpc import model_config_pb2

import onnxfit

FAKE = Path(__file__).parents[1] / "fakes" / "fake_trtexec.py"
JETPACK_TRTEXEC = "/usr/src/tensorrt/bin/trtexec"
NET = model("float[N,4] x", "m = MatMul(x, w) y = Exp(m)", w=weights(4, 4) / 4)
MEAN = model("int64[N,T] ids", "e = Gather(w, ids) y = ReduceMean<axes=[1,2], keepdims=0>(e)", w=weights(9, 4))


def quantised(proto):
    """With a Q/DQ pair on its input."""
    name = proto.graph.input[0].name
    for node in proto.graph.node:
        node.input[:] = ["rounded" if value == name else value for value in node.input]
    pair = model(
        f"float[1] {name}",
        f"bytes = QuantizeLinear({name}, step, zero) rounded = DequantizeLinear(bytes, step, zero)",
        outputs="rounded",
        step=1 / 127,
        zero=np.int8(0),
    )
    nodes, result = [*pair.graph.node, *proto.graph.node], onnx.load_from_string(proto.SerializeToString())
    del result.graph.node[:]
    result.graph.node.extend(nodes), result.graph.initializer.extend(pair.graph.initializer)
    return result


def built_by_the_shell(folder, version, engine):
    """What a FAKE trtexec makes of the folder's commands."""
    if os.name != "posix":
        pytest.skip("needs a POSIX shell")
    script = f'trtexec() {{ {shlex.join([sys.executable, str(FAKE)])} "$@"; }}; tritonserver() {{ :; }}; . ./launch.txt'
    subprocess.run(["sh", "-ec", script], cwd=folder, env=os.environ | {"FAKE_TENSORRT": version}, check=True)
    return json.loads((folder / engine).read_text())


@pytest.mark.parametrize(
    ("version", "held", "is_said"),
    [("7.0.0", [], True), ("8.2.1", [], True), ("8.5.2", ["Exp"], False), ("10.3.0", [], False), ("11.1.0", [], False)],
)
def test_a_half_model_builds_as_printed(tmp_path, version, held, is_said):
    proto, folder = onnx.load_from_string(NET.SerializeToString()), tmp_path / "it's a $folder"
    proto.graph.input[0].name = proto.graph.node[0].input[0] = "a $x:0"
    result = onnxfit.adapt(proto, "triton", f"trt-{version}", folder, fp16=True, keep_fp32=["Exp"])
    engine = built_by_the_shell(folder, version, "model/1/model.plan")
    assert (engine["held"], engine["profile"]) == (held, [{"a $x:0": "1x4"}, {"a $x:0": "8x4"}])
    assert ("stronglyTyped" in engine["flags"], "workspace" in engine["flags"]) == (version == "10.3.0", is_said)
    assert any("float32" in note for note in result.notes) == is_said


def test_a_quantised_model_builds_as_printed(tmp_path):
    assert onnxfit.adapt(quantised(onnx.load_from_string(NET.SerializeToString())), "triton", "trt-8.2", tmp_path).ok
    assert "int8" in built_by_the_shell(tmp_path, "8.2.1", "model/1/model.plan")["flags"]


@pytest.mark.parametrize(
    ("consumer", "target", "programs"),
    [
        ("tensorrt", "jetpack-4.6.1", [JETPACK_TRTEXEC]),
        ("tensorrt", "trt-rtx", ["tensorrt_rtx"]),
        ("tensorrt", "onnxruntime", []),
        ("detectnet", "jetpack-6.2", ["detectnet"]),
        ("deepstream", "jetson-orin-nano", ["deepstream-app"]),
    ],
)
def test_each_line_starts_a_program(detector, tmp_path, consumer, target, programs):
    assert onnxfit.adapt(detector("yolov8"), consumer, target, tmp_path, verify=False).ok
    assert [words[0] for words in launch_lines(tmp_path)] == programs


def test_the_launched_engine_is_the_one_that_the_bundle_checks(detector, pictures, tmp_path):
    options = {
        "inputs": pictures,
        "bundle": True,
        "batch_size": 2,
        "workspace": "1G",
        "plugin_libraries": ["my lib.so"],
    }
    assert onnxfit.adapt(detector("yolov8"), "tensorrt", "jetpack-4.6.1", tmp_path, **options).ok
    (words,) = launch_lines(tmp_path)
    assert words[3:] == json.loads((tmp_path / "bundle.json").read_text())["build"]
    assert [flags_of(words)[flag] for flag in ("workspace", "plugins", "maxShapes")] == [
        "1024",
        "my lib.so",
        "x:2x3x64x64",
    ]


def test_jetson_inference_builds_no_quantised_model(detector, tmp_path):
    onnxfit.adapt(detector("ssd"), "detectnet", "trt-8.2", tmp_path, verify=False)
    assert onnxfit.check(tmp_path / "model.onnx", consumer="detectnet").ok
    assert not onnxfit.check(quantised(onnx.load(tmp_path / "model.onnx")), consumer="detectnet").ok
    with pytest.raises(onnxfit.UsageError, match="Q/DQ"):
        onnxfit.adapt(quantised(detector("ssd")), "detectnet", "trt-8.2", tmp_path / "out", verify=False)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("batch_size", [None, 3])
def test_deepstream_app_has_a_source_and_a_tile_for_each_picture_of_the_batch(detector, tmp_path, batch_size):
    onnxfit.adapt(detector("yolov8"), "deepstream", "jetpack-4.6.1", tmp_path, batch_size=batch_size, verify=False)
    ((_, option, file),), count = launch_lines(tmp_path), batch_size or 1
    app = key_file(tmp_path / file)
    infer = key_file(tmp_path / app["primary-gie"]["config-file"])["property"]
    assert option == "-c" and {"application", "osd", "sink0"} <= app.keys()
    assert sum(name.startswith("source") and group["enable"] == "1" for name, group in app.items()) == count
    assert {int(group["batch-size"]) for group in (app["streammux"], app["primary-gie"], infer)} == {count}
    assert int(app["tiled-display"]["rows"]) * int(app["tiled-display"]["columns"]) >= count
    assert infer["model-engine-file"] == f"{infer['onnx-file']}_b{count}_gpu0_fp16.engine"
    assert (tmp_path / infer["onnx-file"]).exists() and (tmp_path / infer["labelfile-path"]).exists()


@pytest.mark.parametrize(
    ("target", "is_quantised", "flags", "mode"),
    [
        ("jetpack-5.1", True, {"int8", "fp16"}, "1"),
        ("jetpack-5.1", False, {"fp16", "layerPrecisions"}, "2"),
        ("jetpack-6.2", False, {"stronglyTyped"}, "2"),
    ],
)
def test_trtexec_builds_what_nvinfer_cannot(detector, tmp_path, target, is_quantised, flags, mode):
    proto = quantised(detector("yolov8")) if is_quantised else detector("yolov8")
    options = {} if is_quantised else {"fp16": True, "keep_fp32": ["Sigmoid"]}
    assert onnxfit.adapt(proto, "deepstream", target, tmp_path, verify=False, **options).ok
    (build, start), infer = launch_lines(tmp_path), key_file(tmp_path / "config_infer.txt")["property"]
    assert (build[0], start[0]) == (JETPACK_TRTEXEC, "deepstream-app") and flags <= flags_of(build).keys()
    assert (infer["model-engine-file"], infer["network-mode"]) == (flags_of(build)["saveEngine"], mode)
    assert "onnx-file" not in infer


@pytest.mark.parametrize(
    ("target", "integer"), [("trt-8.2", "TYPE_INT32"), ("trt-10.3", "TYPE_INT64"), ("onnxruntime", "TYPE_INT64")]
)
def test_the_triton_config_parses_with_triton_s_schema(tmp_path, target, integer):
    proto = onnx.load_from_string(MEAN.SerializeToString())
    name = proto.graph.input[0].name = proto.graph.node[0].input[1] = 'i"ds é' if target == "onnxruntime" else "ids é"
    onnx.save(proto, tmp_path / "my model.onnx")
    assert onnxfit.adapt(tmp_path / "my model.onnx", "triton", target, tmp_path / "repository").ok
    config = triton_config(tmp_path / "repository/my_model/config.pbtxt")
    (ids,), (y,) = config.input, config.output
    assert (config.max_batch_size, ids.name, list(ids.dims)) == (8, name, [-1])
    assert model_config_pb2.DataType.Name(ids.data_type) == integer
    assert list(y.dims) == [1] and y.HasField("reshape") and (tmp_path / "repository/my_model/1/model.onnx").exists()


def test_each_jetpack_line_gets_its_own_command_and_config(tmp_path):
    assert onnxfit.adapt(MEAN, "triton", "jetson-orin-nano", tmp_path, fp16=True).ok
    lines, types = launch_lines(tmp_path), {}
    for (_, copy, config), build in zip(lines[::3], lines[1::3]):
        assert config == "model/config.pbtxt"
        kind = "stronglyTyped" if "stronglyTyped" in flags_of(build) else "fp16"
        types.setdefault(kind, set()).add(triton_config(tmp_path / copy).input[0].data_type)
    assert types == {"fp16": {model_config_pb2.TYPE_INT32}, "stronglyTyped": {model_config_pb2.TYPE_INT64}}


def test_every_dynamic_axis_gets_numbers(detector, tmp_path):
    def shapes(proto, **options):
        assert onnxfit.adapt(proto, "triton", "trt-8.5", tmp_path, verify=False, **options).ok
        flags = flags_of(launch_lines(tmp_path)[0])
        most = triton_config(tmp_path / "model/config.pbtxt").max_batch_size
        return flags["minShapes"], flags["maxShapes"], most

    assert shapes(detector("yolov5", "1,3,H,W")) == ("x:1x3x640x640", "x:1x3x640x640", 0)
    assert shapes(MEAN, inputs=[{"ids": np.ones((1, n), np.int64)} for n in (3, 7)]) == ("ids:1x3", "ids:8x7", 8)
    assert shapes(MEAN, min_shapes={"ids": "1x2"}, max_shapes={"ids": "16x90"}) == ("ids:1x2", "ids:16x90", 16)
    with pytest.raises(onnxfit.UsageError, match="--batch-size"):
        shapes(MEAN, max_shapes={"ids": "16x90"}, batch_size=4)


def test_an_input_that_holds_a_shape_gets_the_values_that_were_given(tmp_path):
    proto = model("float[2,6] x, int64[2] s", "y = Reshape(x, s)", outputs="float[A,B] y")
    assert onnxfit.adapt(proto, "triton", "trt-8.5", tmp_path, inputs={"x": weights(2, 6), "s": [3, 4]}).ok
    assert flags_of(launch_lines(tmp_path)[0])["optShapes"] == "s:3x4"
    assert [x.is_shape_tensor for x in triton_config(tmp_path / "model/config.pbtxt").input] == [False, True]


def test_the_onnxruntime_backend_gets_the_dims_that_the_runtime_infers(tmp_path):
    proto = model("float[N,T,4] x", "y = MatMul(x, w)", outputs="float[N,T,C] y", w=weights(4, 85))
    assert onnxfit.adapt(proto, "triton", "onnxruntime", tmp_path).ok
    (output,) = onnxruntime.InferenceSession(tmp_path / "model/1/model.onnx").get_outputs()
    config = triton_config(tmp_path / "model/config.pbtxt")
    assert (config.max_batch_size, list(config.output[0].dims)) == (8, [-1, 85]) and output.shape[2] == 85


@pytest.mark.parametrize(("target", "shape"), [("onnxruntime", []), ("trt-8.5", [1])])
def test_a_scalar_without_a_batch_has_no_reshape(tmp_path, target, shape):
    proto = model("float[2,3] x, float gain", "s = ReduceSum<keepdims=0>(x) y = Mul(s, gain)")
    result = onnxfit.adapt(proto, "triton", target, tmp_path)
    config = triton_config(tmp_path / "model/config.pbtxt")
    assert config.max_batch_size == 0 and result.fix.after.inputs[1].shape == result.fix.after.outputs[0].shape == shape
    assert [(list(x.dims), x.HasField("reshape")) for x in (config.input[1], *config.output)] == [([1], False)] * 2
    feeds = {"x": np.ones((2, 3), np.float32), "gain": np.full(shape, 2, np.float32)}
    assert run(onnx.load(tmp_path / "model/1/model.onnx"), feeds)[0].item() == 12


def test_a_plugin_library_reaches_the_builder_and_the_server(tmp_path):
    proto = model("float[2,3] x", "y = org.example.Double(x)", outputs="float[2,3] y")
    onnxfit.adapt(proto, "triton", "trt-8.5", tmp_path, plugins=["Double"], plugin_libraries=["/opt/double.so"])
    build, serve = launch_lines(tmp_path)
    assert (flags_of(build)["plugins"], serve[0]) == ("/opt/double.so", "LD_PRELOAD=/opt/double.so")
