import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import assert_same, model, ops, run, weights

import onnxfit

NET = model("float[2,3] x", "[act] a = Softsign(x) y = Add(a, x)")


def softsign(one=1.0, **options):
    @onnxfit.rule("my-softsign", "Softsign", **options)
    def check(node, target):
        (x,) = node.inputs
        return onnxfit.Finding("my board's is slow", lambda op: op.Div(x, op.Add(op.Abs(x), one)))

    return check


def test_the_manual_s_prelu_rule(command):
    code = re.search(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/own-rules.md").read_text(encoding="utf-8"), re.DOTALL
    )[1]
    Path("mine.py").write_text(code)
    slope, x, line = (
        weights(3),
        weights(1, 3, 4, 5),
        "fix m.onnx -t trt-8.2 -o out.onnx --rules mine.py --skip prelu-slope --json",
    )
    status, document = command(
        line, m=model("float[1,3,4,5] x", "y = PRelu(x, s)", outputs="float[1,3,4,5] y", s=slope)
    )
    assert status == 0 and document["rewrites"]["channel-slope"] == 1 and len(code.strip().splitlines()) <= 14
    np.testing.assert_allclose(run(onnx.load("out.onnx"), {"x": x})[0], np.where(x > 0, x, x * slope[:, None, None]))
    assert (
        "channel-slope"
        not in command(line, m=model("float[1,3,4,5] x", "y = PRelu(x, s)", s=weights(5)))[1]["rewrites"]
    )


@pytest.mark.parametrize("target", [None, "trt-7.1"])
def test_it_is_applied_reported_and_verified(target):
    result = onnxfit.fix(NET, target, rules=softsign()) if target else onnxfit.simplify(NET, rules=[softsign()])
    assert result.verification.status == "verified" and ops(result.model) == {"Abs": 1, "Add": 2, "Div": 1}
    assert [(f.rule, f.node, f.fixed) for f in result.findings] == [("my-softsign", "act", True)]
    assert_same(NET, result.model)
    assert "my-softsign" not in onnxfit.simplify(NET).rewrites


def test_check_agrees_and_skip_works():
    report = onnxfit.check(NET, "trt-8.2", rules=softsign()).targets[0]
    assert (report.fits, report.fixable) == (False, True)
    assert not onnxfit.fix(NET, "trt-8.2", rules=softsign(), skip="my-softsign").ok


@pytest.mark.parametrize("repairs", [False, True])
@pytest.mark.parametrize("one", [1.002, 2.0])
def test_a_wrong_rule_is_caught_and_blamed(one, repairs):
    result = onnxfit.fix(NET, "trt-8.2", rules=softsign(one, repairs=repairs))
    assert not result.ok and result.verification.blamed_rules[0] == "my-softsign"


@pytest.mark.parametrize("warning", [False, True])
def test_a_rule_with_no_fix_is_a_policy_for_its_target(warning):
    policy = onnxfit.rule("policy", "Softsign")(
        lambda node, target: onnxfit.Finding("banned", warning=warning) if target == "trt-8.2" else None
    )
    assert onnxfit.fix(NET, "trt-8.2", rules=policy).ok == warning and onnxfit.fix(NET, "trt-8.5", rules=policy).ok


def test_what_it_emits_is_lowered_and_a_custom_operator_is_admitted_unchecked():
    mine = onnxfit.rule("mine", "Swishy")(
        lambda node, target: onnxfit.Finding("custom", lambda op: op.HardSwish(node.inputs[0]))
    )
    result = onnxfit.fix(model("float[4] x", "y = org.example.Swishy(x)", outputs="float[4] y"), "trt-7.1", rules=mine)
    assert ops(result.model) == {"HardSigmoid": 1, "Mul": 1} and "nothing has checked" in result.remarks[0]


def test_a_rule_that_matches_its_own_result_ends():
    twice = onnxfit.rule("twice", "Relu")(
        lambda node, target: onnxfit.Finding(
            "again", lambda op: op.Max(op.Relu(node.inputs[0]), op.Relu(op.Abs(op.Relu(node.inputs[0]))))
        )
    )
    assert onnxfit.simplify(model("float[4] x", "y = Relu(x)"), rules=twice).rewrites["twice"] == 1


HEAD = 'import onnxfit\n@onnxfit.rule("r", "Softsign")\ndef r(node, target):\n    '


@pytest.mark.parametrize(
    "code, status, cause",
    [
        ("def (", 2, "SyntaxError"),
        ("x = 1", 2, "defines no function"),
        (HEAD.replace('"r"', '"opset"') + "pass", 2, "already"),
        (HEAD + "return node.colour", 2, "'colour' (line 4)"),
        (HEAD + "return True", 2, "onnxfit.Finding or None"),
        (HEAD + "return onnxfit.Finding('m', lambda op: op.Softsine(node.inputs[0]))", 2, "Softsine"),
        (HEAD + "return onnxfit.Finding('m', lambda op: 3)", 2, "has to return tensors"),
        (HEAD + "return onnxfit.Finding('m', lambda op: op.Neg(node.outputs[0]))", 1, "reads the outputs"),
        (
            HEAD + "return onnxfit.Finding('m', lambda op: op.Transpose(node.inputs[0]))",
            1,
            "because the rewrite would turn",
        ),
    ],
)
def test_a_faulty_file(command, code, status, cause):
    Path("r.py").write_text(code)
    found, said = command("simplify m.onnx out.onnx --rules r.py", m=NET)
    assert found == status and cause in said and "internal error" not in said and not Path("out.onnx").exists()
