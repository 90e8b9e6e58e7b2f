"""Report pages and Netron, in headless Chromium."""

import os
import runpy
import shutil
import sys
import urllib.error
import urllib.request
from pathlib import Path

import onnx
import pytest
from onnx import helper
from support import model, weights

import onnxfit

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
DETECTOR = runpy.run_path(Path(__file__).parents[2] / "examples/make_detector.py")["detector"]()
HOSTILE = "</text></svg><script>document.title='owned'</script><img src=//x onerror=alert(1)>\"'\x1b\u202e"


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium on the PATH, or in CHROMIUM")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def opened(browser):
    """Opens r.html, and fails if it asks for anything else, logs an error or overflows the window."""
    page, events = browser.new_page(viewport={"width": 1100, "height": 800}), []
    page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
    page.on("console", lambda message: events.append(message.text))

    def open_page():
        page.goto(address := Path("r.html").absolute().as_uri())
        assert events == [address] and page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0) && !document.scripts.length")
        return page

    yield open_page
    page.close()


def headings(page):
    return page.locator("h2").all_inner_texts()


def test_fix(command, opened):
    assert command("fix m.onnx -t jetpack-4.5 -o out.onnx --report r.html", m=DETECTOR)[0] == 0
    page = opened()
    assert headings(page) == [
        "Verified, with no known obstacle on TensorRT 7.1",
        "Findings",
        "Verification",
        "Error by depth",
        "Releases",
        "Inputs and outputs",
        "Operators",
    ]
    before, after = (
        svg.locator(".op").all_text_contents()
        for svg in page.locator("details", has_text="ScatterND decode").locator("svg").all()
    )
    assert "ScatterND" in before and "ScatterND" not in after and "Concat" in after
    assert page.locator("tr", has_text="trt-7.1").locator(".badge").all_inner_texts() == ["no", "fits"]
    assert page.get_by_role("row", name="ScatterND 1 0").count() == 1


def test_a_refusal_still_gets_its_page(command, opened):
    assert command("fix m.onnx -t trt-8.2 -o out.onnx --report r.html", m=model("float[4] x", "y = NonZero(x)"))[0] == 1
    page = opened()
    assert headings(page)[0] == "Nothing written: it does not fit TensorRT 8.2" and page.locator("svg").count() == 1


@pytest.mark.parametrize("flags, verdict", [("", "not valid ONNX"), ("-t trt-7.1", "does not fit TensorRT 7.1")])
def test_check(command, opened, flags, verdict):
    command(f"check m.onnx {flags} --report r.html", m=DETECTOR)
    page = opened()
    assert (
        verdict in headings(page)[0]
        and page.locator("tr", has_text="trt-rtx").count() == 1
        and page.locator("svg").count() >= 6
    )


@pytest.mark.parametrize("line", ["adapt m.onnx --for detectnet -t jetson-nano -o out", "compare m.onnx m.onnx"])
def test_detections(command, opened, detector, pictures, line):
    assert command(f"{line} --inputs pictures --report r.html", m=detector("yolov8"))[0] == 0
    assert opened().locator("section", has_text="Detections on 2 pictures").locator("img").count() == 1


def test_compare(command, opened):
    a, b = (model("float[8] x", "r = Relu(x) m = Mul(r, k) y = Neg(m)", k=k) for k in (1.0, 2.0))
    assert command("compare a.onnx b.onnx --report r.html", a=a, b=b)[0] == 1
    page = opened()
    assert headings(page) == [
        "They differ",
        "Outputs",
        "Error by depth",
        "Operators",
    ] and "first part at m" in page.inner_text(".verdict")


def test_names_are_only_ever_text(command, opened):
    proto = model("float[2] x", "y = HardSwish(x)", 14)
    node, graph = proto.graph.node[0], proto.graph
    node.name, node.input[0], graph.input[0].name, node.output[0], graph.output[0].name = (
        HOSTILE,
        *[f"i{HOSTILE}"] * 2,
        *[f"o{HOSTILE}"] * 2,
    )
    onnx.save(proto, "<b>.onnx" if os.name == "posix" else "b.onnx")
    assert (
        command(["fix", str(next(Path().glob("*.onnx"))), "-t", "trt-7.1", "-o", "out.onnx", "--report", "r.html"])[0]
        == 0
    )
    page = opened()
    assert page.title().startswith("fix: ") and "<script>document.title='owned'</script>" in page.inner_text("summary")
    assert not {"\x1b", "\u202e"} & set(Path("r.html").read_text(encoding="utf-8"))


def test_6000_nodes_with_a_finding_each_make_a_small_page(command, opened):
    nodes = [
        helper.make_node(f"Custom{n % 700}", [f"t{n}"], [f"t{n + 1}"], f"layer/{n}", domain="org.example")
        for n in range(6000)
    ]
    ends = [[helper.make_tensor_value_info(name, 1, [4])] for name in ("t0", "t6000")]
    proto = helper.make_model(
        helper.make_graph(nodes, "g", *ends),
        opset_imports=[helper.make_opsetid("", 13), helper.make_opsetid("org.example", 1)],
    )
    assert command("check m.onnx -t trt-8.2 --report r.html", m=proto)[0] == 1
    assert Path("r.html").stat().st_size < 200_000 and "700 findings" in opened().inner_text("main")


@pytest.mark.parametrize("report", ["m.onnx", "out.onnx"])
def test_a_page_never_takes_a_model_s_place(command, report):
    assert command(f"fix m.onnx -t trt-8.2 -o out.onnx --report {report}", m=DETECTOR)[0] == 2
    assert onnx.load("m.onnx") == DETECTOR and not Path("out.onnx").exists()


def test_view_serves_the_model_alone_and_on_loopback(tmp_path):
    pytest.importorskip("netron")
    proto = model("float[90] x", "y = MatMul(x, w)", w=weights(90, 90))
    onnx.save(
        onnx.ModelProto.FromString(proto.SerializeToString()), tmp_path / "my é#.onnx", save_as_external_data=True
    )
    (tmp_path / "private.txt").write_text("private")
    get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with onnxfit.view(tmp_path / "my é#.onnx", browse=False) as served:
        assert served.url.startswith("http://127.0.0.1:") and b"/data/my_.onnx" in get(served.url).read()
        assert (
            onnx.load_from_string(get(f"{served.url}/data/my_.onnx").read()).graph.initializer[0].raw_data
            == weights(90, 90).tobytes()
        )
        with pytest.raises(urllib.error.HTTPError):
            get(f"{served.url}/data/private.txt")


def test_view_without_netron(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "netron", None)
    status, said = command("view m.onnx", m=DETECTOR)
    assert status == 2 and said.count("\n") == 1 and "pip install" in said and "[view]" in said
