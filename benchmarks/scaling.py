"""How time and memory grow with the graph and with the weights, beside the peer that also leaves weights on disk."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import peers
from measure import Cost, markdown, measure
from settings import Report, Settings

TOOLS = ["onnxfit", "onnxscript"]
SIZES = {"nodes": 50_000, "megabytes": 2_300}
TINY_SIZES = {"nodes": 100, "megabytes": 10}
MOST_SECONDS = 60


def outcome(tool: str, model: Path) -> tuple[Cost, str]:
    with tempfile.TemporaryDirectory(dir=model.parent) as folder:
        out = Path(folder) / "out.onnx"
        cost = measure(peers.command(tool, model, out), MOST_SECONDS)
        if cost.status:
            return cost, f"stopped after {MOST_SECONDS} s" if cost.was_stopped else "crashes"
        facts = subprocess.run([*peers.ONNXFIT, "inspect", out, "--json"], stdout=subprocess.PIPE, check=True).stdout
    return cost, f"{json.loads(facts)['nodes']:,} nodes, {cost.seconds:.1f} s, {cost.peak_mb:.0f} MB"


def run(settings: Settings) -> Report:
    rows, faults = [], []
    for unit, whole in (TINY_SIZES if settings.tiny else SIZES).items():
        for size in [whole] if settings.tiny else [whole // 10, whole]:
            title = f"A chain of {size:,} nodes" if unit == "nodes" else f"{size:,} MB of weights"
            with tempfile.TemporaryDirectory(dir=settings.output) as folder:
                model = Path(folder) / "large.onnx"
                writer = Path(__file__).with_name("large_models.py")  # In a child, so that this process stays small.
                subprocess.run([sys.executable, writer, unit, str(size), model], check=True)
                (ours, our_cell), (theirs, their_cell) = (outcome(tool, model) for tool in TOOLS)
            ratios = f"{theirs.seconds / ours.seconds:.1f}, {theirs.peak_mb / ours.peak_mb:.1f}"
            rows.append([title, our_cell, their_cell, "-" if ours.status or theirs.status else ratios])
            if ours.status:
                faults.append(f"{title}: {our_cell}")
    return Report(
        {"scaling": markdown(["Model", *TOOLS, "The peer's time and memory, as ratios"], rows)}, faults=faults
    )
