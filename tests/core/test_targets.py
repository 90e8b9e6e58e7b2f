import pytest
from support import errors, model, ops

import onnxfit
from onnxfit.graph import dtypes
from onnxfit.rewrite.rule import RULES
from onnxfit.targets.boards import boards, jetpacks
from onnxfit.targets.limits import EVERY_OPERATOR, limits_of
from onnxfit.targets.names import resolve_target, target_names

# The releases that a model is fitted for, and the names that mean them.
NAMES = {
    "7.1": ["jetpack-4.5", "l4t-32.4", "l4t-32.4.2", "l4t-32.5.2", "JetPack 4.4 DP", "nano:4.5.1", "xavier-nx:trt-7"],
    "8.0": ["jetpack-4.6", "l4t-32.6", "jetson-nano:4.6", "trt-8.0.1.6"],
    "8.2": [
        "trt-8.2", "TRT8.2", "trt_8_2", "tensorrt-8.2.1.8", "TensorRT 8.2.1-1+cuda10.2", "[TensorRT v8201]", "Tensor RT 8.2 GA",
        "JetPack 4.6.1", "jetpack-4.6.1-b110", "jetpack-4", "l4t-32.7", "l4t-32.7.1", "L4T R32.7.4", "r32.7.1", "l4t-32",
        "l4t-32.7.1-20220219090432", "# R32 (release), REVISION: 7.1, GCID: 29818004, BOARD: t210ref, EABI: aarch64",
        "jetson-nano", "JetsonNano", "Jetson Nano 2GB", "nano-b01", "NVIDIA Jetson Nano Developer Kit\0", "TX2 NX", "tx2i", "xavier:4",
    ],
    "8.4": ["jetpack-5.0", "jetpack-5.0.1", "JetPack 5.0.2 GA", "l4t-34", "l4t-34.1", "l4t-34.1.1", "l4t-35.1", "agx-orin:5.0.2"],
    "8.5": ["l4t-35.2", "l4t-35.3", "jetpack-5.1.x", "jp5.1.6", "orin-nano:5", "NVIDIA Orin Nano Developer Kit - Jetpack 5.1.4 [L4T 35.6.0]"],
    "8.6": ["l4t-36.2", "l4t-36.3", "JetPack 6.0 DP", "orin-nx@6.0", "TensorRT version: 8.6.1.post1"],
    "10.3": [
        "trt-10", "trt-10.x", "trt-10.0", "trt-10.0.1", "trt-10.0.0b6", "trt-10.1", "trt-10.2", "trt-10.7", "TensorRT v100300", "tensorrt==10.3.0",
        "l4t-36.4", "Jetson Linux 36.4.7", "l4t-36.5", "JetPack 6.1 (rev. 1)", "jetpack-6.2+b77", "jetpack-6.2.2", "jetson-orin-nano:6.2",
        "orin-nano:jetpack-6.2", "jetson-orin-nano-jp6.2", "JetPack 6.2 Orin Nano 8GB", "orin nano 6.2", "orin:36.4.3", "orin:r36.4", "orin:10.3",
        "Orin Nano (JetPack 6.2)", "orin:trt-10.7", "jetpack-6, TensorRT 10.3",
    ],
    "10.13": ["trt-10.14", "l4t-38", "l4t-38.2", "thor:7.0"],
    "10.16": ["l4t-39", "l4t-39.2.1", "orin:7", "jetpack-7.2"],
    "11.1": ["trt-11", "trt-11.0", "trt-11.0.0.114", "trt-11.4"],
    "7.0 7.1 7.2": ["trt-7"],
    "8.0 8.2": ["jetpack-4.6.x"],
    "8.0 8.2 8.4 8.5 8.6": ["trt-8", "TensorRT 8.x"],
    "8.2 8.4 8.5": ["jetson-xavier", "Xavier NX 16GB", "xavier-agx", "AGX Xavier Industrial"],
    "8.4 8.5": ["jetpack-5", "JP5", "jetpack-5.x", "l4t-35", "agx-orin:5"],
    "8.6 10.3": ["jetpack-6", "l4t-36", "orin-nano:6", "orin-nano:l4t-36", "trt-9", "trt-9.1"],
    "8.5 8.6 10.3 10.16": ["Orin Nano", "jetson-nano-orin", "orinnx", "Orin Nano Super 8 GB", "NVIDIA Jetson Orin Nano Engineering Reference Developer Kit Super"],
    "8.4 8.5 8.6 10.3 10.16": ["jetson-orin", "Jetson AGX Orin™ 64GB", "orin-agx"],
    "10.13 10.16": ["jetpack-7", "jetson-thor", "AGX Thor T5000", "Jetson T4000"],
    "rtx": ["TensorRT-RTX", "TensorRT for RTX", "tensorrt_rtx 1.7", "rtx"],
}  # fmt: skip


def numbers(target):
    return " ".join(member.name.removeprefix("trt-") for member in target.members)


@pytest.mark.parametrize("releases", NAMES)
def test_names(releases):
    targets = {name: resolve_target(name).target for name in NAMES[releases]}
    assert {name: numbers(target) for name, target in targets.items()} == dict.fromkeys(targets, releases)
    for target in targets.values():
        again = resolve_target(target.argument).target
        assert (again.members, again.board, again.version) == (target.members, target.board, target.version)


def test_only_a_plain_name_goes_unexplained():
    assert [resolve_target(name).note for name in ("trt-8.2", "TRT8.2", "rtx", "ort")] == [None] * 4
    assert all(resolve_target(name).note for name in ("trt-8.2.1", "trt-10", "jetpack-4.5", "l4t-36.2", "nano"))


@pytest.mark.parametrize(
    ("given", "hint"),
    [
        ("jetson-nanno", "jetson-nano"), ("trt-82", "trt-8.2"), ("trt-4.0", "trt-"), ("trt-5.0", "unknown"), ("trt-12", "trt-"), ("jp461", "jetpack-4.6.1"),
        ("jetpack-45", "jetpack-4.5"), ("jetpack-8", "jetpack-"), ("l4t-33.1", "unknown"), ("l4t-32.1", "32.2"), ("", "try trt-8.2"),
        ("7.2", "trt-7.2 or jetpack-7.2"), ("36.4.3", "l4t-36.4.3"), ("jetson-nx", "jetson-orin-nx"), ("jetson", "unknown"), ("nano super", "unknown"),
        ("orin xavier", "unknown"), ("RTX 4090", "trt-rtx"), ("jetson-nano:6.2", "4.6.6"), ("orin:7.0", "7.2"), ("orin:4.6", "5.1.5"),
        ("nano:trt-10", "8.2"), ("jetpack-6.2 trt-8.2", "no JetPack 6.2"), ("orin:latest", "unknown"), ("trt-" + "1" * 5000, "unknown"),
    ],
    ids=lambda text: text[:24],
)  # fmt: skip
def test_a_name_that_means_nothing_or_several_things_is_refused(given, hint):
    with pytest.raises(onnxfit.UsageError, match=hint):
        resolve_target(given)


def test_every_listed_name_resolves_and_7_1_means_opset_11():
    assert len({member for name in target_names() for member in resolve_target(name).target.members}) == 16
    assert resolve_target("jetpack-4.5").target.opset == 11
    for jetpack in jetpacks().values():
        assert resolve_target(f"l4t-{jetpack.l4t}").target.jetpack == jetpack
    for board in boards().values():
        assert resolve_target(board.name).target.board == board


def test_a_target_remembers_what_its_name_told():
    nano, jetpack, release = (resolve_target(name).target for name in ("Nano", "l4t-32.7.1", "trt-8.2"))
    assert (nano.board.name, nano.jetpack.version, nano.device.compute_capability) == ("jetson-nano", "4.6.6", "5.3")
    assert (jetpack.board, jetpack.jetpack.version, release.jetpack, release.device) == (None, "4.6.1", None, None)
    assert nano.members == jetpack.members == (release,) and nano.lines == (nano,)
    versions = [resolve_target(name).target.version for name in ("trt-10.7.0", "orin:trt-10.7", "trt-11.0", "rtx")]
    assert versions == [(10, 7), (10, 7), (11, 0), None]


def test_a_board_lists_its_lines():
    target, note = resolve_target("jetson-orin-nano")
    lines = [(line.jetpack.version, line.version, line.board.name) for line in target.lines]
    expected = [("5.1.5", (8, 5)), ("6.0", (8, 6)), ("6.2.1", (10, 3)), ("7.2", (10, 16))]
    assert lines == [(*line, "jetson-orin-nano") for line in expected]
    assert all(version in note for version, _ in expected)


def test_an_orin_gets_a_model_that_each_of_its_jetpacks_takes(command):
    proto = model("float[2,3] x", "n = LayerNormalization(x, s, s) y = Gelu(n)", 20, s=[1.0, 2, 3])
    assert [onnxfit.check(proto, name).ok for name in ("orin", "orin:5.1.2", "orin:6.2")] == [False, False, True]
    assert onnxfit.check(proto, "Orin Nano").targets[0].asked == "jetson-orin-nano"
    result = onnxfit.fix(proto, "jetson-orin")
    assert not any(errors(result.model, f"jetpack-{j.version}") for j in boards()["jetson-orin"].jetpacks)
    assert onnxfit.fix(proto, result.target).model == result.model and onnxfit.check(result.model, result.target).ok
    assert set(ops(onnxfit.fix(proto, "jetson-orin:6.2").model)) == {"LayerNormalization", "Gelu"}
    assert command("bundle m.onnx -t jetson-orin -o folder", m=proto)[0] == 0


def test_tensorrt_10_before_10_3_lacks_what_came_later():
    deform = model("float[1,1,3,3] x, float[1,8,2,2] o, float[1,1,2,2] w", "y = DeformConv(x, w, o)", 19)
    sliced = model("float[4,4] x, int64[1] a", "y = Slice(x, s, e, a)", s=[0], e=[2])
    refused = {
        name: [bool(errors(deform, name)), "constant-slice-axes" in {f.limit for f in errors(sliced, name)}]
        for name in ("trt-10", "trt-10.0.1", "trt-10.1", "trt-10.2", "trt-10.3")
    }
    assert list(refused.values()) == [[True, True], [True, True], [False, True], [False, True], [False, False]]
    assert "constant-slice-axes" in {f.limit for f in onnxfit.fix(sliced, ["trt-10.3", "trt-10.1"]).findings}


@pytest.mark.parametrize(("packed", "target"), [("100001", "trt-10.0"), ("100700", "trt-10.3"), ("110000", "trt-11.1")])
def test_a_log_leads_to_a_target_of_its_own_series(packed, target):
    (entry,) = onnxfit.explain(log=f"[TensorRT v{packed}] No importer registered for op: Col2Im").entries
    assert target in entry.command.split()


def test_tensorrt_10_0_covers_its_series():
    first = resolve_target("trt-10").target
    for later in (resolve_target(name).target for name in target_names() if name.startswith("trt-10.")):
        new = [limit for key, limit in limits_of(later).items() if key not in limits_of(first)]
        assert first.operators <= later.operators and first.plugins <= later.plugins
        assert all(limit.ops and not limit.ops & {*first.operators, EVERY_OPERATOR} for limit in new)


def test_int64_bindings_take_8_bytes_from_9_on():
    names = ("trt-8.6", "trt-9.1", "trt-10.0")
    assert [resolve_target(name).target.type_support(dtypes.INT64, "input") for name in names] == [
        "as_int32",
        "yes",
        "yes",
    ]


def test_every_rule_has_its_page():
    onnxfit.explain("rules")
    assert all(rule.doc.split("\n")[0].endswith((".", ":")) for rule in RULES.values())
