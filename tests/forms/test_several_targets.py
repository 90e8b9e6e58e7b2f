import pytest
from support import assert_same, errors, model, ops

import onnxfit

# 8.2 misreads Celu and takes an INT64 Neg; 10.3 does the opposite.
BODY = "a = Celu(x) b = Round(a) c = Neg(i) d = Cast<to=1>(c) y = Add(b, d)"


def test_one_model_fits_each():
    proto, targets = model("float[2,3] x, int64[3] i", BODY), ["jetson-nano", "trt-10.3"]
    alone = [ops(onnxfit.fix(proto, target).model) for target in targets]
    assert "Neg" in alone[0] and "Celu" in alone[1]
    result = onnxfit.fix(proto, targets)
    assert (result.target, result.verification.status) == ("trt-8.2+trt-10.3", "verified")
    assert "Round" in ops(result.model) and not {"Neg", "Celu"} & set(ops(result.model))
    assert [errors(result.model, target) for target in targets] == [[], []]
    assert_same(proto, result.model)


def test_the_order_and_repeats_do_not_matter():
    proto = model("float[2,3] x", "y = HardSwish(x)", 14)
    first, second = (
        onnxfit.fix(proto, names).model for names in (["trt-7.1", "trt-10.3"], ["jetpack-6.2", "trt-7.1"] * 2)
    )
    assert first == second and first.opset_import[0].version == 11
    assert onnxfit.fix(proto, ["trt-8.2", "jetson-nano"]).target == "trt-8.2"


def test_one_target_that_refuses_is_enough():
    proto = model("float[4] x", "y = NonZero(x)")
    assert onnxfit.fix(proto, "trt-8.6").ok
    result = onnxfit.fix(proto, ["trt-8.2", "trt-8.6"])
    assert not result.ok and [f.op_type for f in result.findings if f.severity == "error"] == ["NonZero"]


def test_a_binding_gets_a_type_that_all_take():
    proto = model("uint8[4] x", "y = Cast<to=1>(x)")
    assert onnxfit.fix(proto, "trt-8.6").after.inputs[0].type == "uint8"
    assert onnxfit.fix(proto, ["trt-8.6", "trt-8.2"]).after.inputs[0].type == "float32"


def test_onnx_runtime_can_be_one_of_them():
    proto = model("float[2,3] x", "y = Mish(x)", 18)
    result = onnxfit.fix(proto, ["onnxruntime", "trt-8.5"])
    assert result.verification.status == "verified" and errors(result.model, "trt-8.5") == []


def test_the_command_takes_several_and_others_refuse_them(command):
    proto = model("float[2,3] x, int32[3] i", BODY)
    status, document = command("fix m.onnx -t trt-7.1 -t trt-8.6 -o out.onnx --json", m=proto)
    assert (status, document["target"], document["after"]["opset"]) == (0, "trt-7.1+trt-8.6", 11)
    for line in ("bundle m.onnx", "build m.onnx", "adapt m.onnx --for triton"):
        assert command(f"{line} -t trt-8.2 -t trt-8.6 -o other")[0] == 2


def test_no_target_at_all_is_a_wrong_call():
    with pytest.raises(onnxfit.UsageError):
        onnxfit.fix(model("float[2] x", "y = Relu(x)"), [])


def test_a_cure_for_one_target_is_not_rewritten_again_for_the_other():
    body = 'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , s)'
    proto = model("float[1,2,H,W] x", body, s=[1.0, 1, 1.5, 1.5])
    result = onnxfit.fix(proto, ["trt-7.1", "trt-8.2"])
    assert result.rewrites["resize"] == 1
    assert_same(proto, result.model, H=5, W=7)
