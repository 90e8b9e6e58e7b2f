import pytest

import onnxfit
from onnxfit.rewrite.rule import RULES
from onnxfit.targets.names import resolve_target, target_names


@pytest.mark.parametrize(
    ("given", "name", "is_explained"),
    [
        ("trt-8.2", "trt-8.2", False), ("TRT8.2", "trt-8.2", False), ("tensorrt-8.2.1.8", "trt-8.2", True), ("trt-9.1", "trt-8.6", True),
        ("trt-10.7", "trt-10.3", True), ("trt-10.14", "trt-10.13", True), ("trt-11.4", "trt-11.1", True), ("JetPack 4.6.1", "trt-8.2", True),
        ("jetpack-4.6", "trt-8.0", True), ("jetpack-4.5", "trt-7.1", True), ("jetson-nano", "trt-8.2", True), ("Orin Nano", "trt-10.16", True),
        ("l4t-32.7.1", "trt-8.2", True), ("TensorRT-RTX", "trt-rtx", False), ("ort", "onnxruntime", False),
    ],
)  # fmt: skip
def test_names(given, name, is_explained):
    target, note = resolve_target(given)
    assert (target.name, bool(note)) == (name, is_explained)


@pytest.mark.parametrize(
    ("given", "hint"),
    [
        ("jetson-nanno", "jetson-nano"),
        ("trt-82", "trt-8.2"),
        ("trt-4.0", "trt-"),
        ("jetpack-45", "jetpack-4.5"),
        ("", "try trt-8.2"),
    ],
)
def test_an_unknown_target_gets_the_nearest(given, hint):
    with pytest.raises(onnxfit.UsageError, match=hint):
        resolve_target(given)


def test_every_listed_name_resolves_and_7_1_means_opset_11():
    assert len({resolve_target(name).target.members for name in target_names()}) == 16
    assert resolve_target("jetpack-4.5").target.opset == 11


def test_a_target_remembers_what_its_name_told():
    nano, jetpack, release = (resolve_target(name).target for name in ("Nano", "l4t-32.7.1", "trt-8.2"))
    assert (nano.board.name, nano.jetpack.version, nano.device.compute_capability) == ("jetson-nano", "4.6.6", "5.3")
    assert (jetpack.board, jetpack.jetpack.version, release.jetpack, release.device) == (None, "4.6.1", None, None)
    assert nano.members == jetpack.members == (release,)
    assert [resolve_target(name).target.version for name in ("trt-10.7.0", "orin", "rtx")] == [(10, 7), (10, 16), None]


def test_every_rule_has_its_page():
    onnxfit.explain("rules")
    assert all(rule.doc.split("\n")[0].endswith((".", ":")) for rule in RULES.values())
