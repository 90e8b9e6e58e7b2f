import re
import runpy
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_the_generated_pages_are_current():
    done = subprocess.run([sys.executable, ROOT / "tools/write_docs.py", "--check"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_readme_shows_real_output(command):
    detector = runpy.run_path(ROOT / "examples/make_detector.py")["detector"]()
    line, shown = re.search(
        r"\$ onnxfit (fix .*?)\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL
    ).groups()
    assert command(line, detector=detector) == (0, shown)


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), (page.name, link)
