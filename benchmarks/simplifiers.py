"""Runs onnxfit and its peers side by side, as whole processes, on a folder of models.

Needs the `benchmark` extra, and compiled bytecode. Inputs for NAME.onnx are read from NAME.npz and NAME.2.npz.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from measure import markdown, measure, sample_files

BIN = Path(sys.executable).parent
PEERS = ["onnxslim", "onnxsim", "polygraphy"]
VERIFYING = "onnxfit, verifying"
Records = dict[str, dict[str, dict[str, Any]]]


def commands(model: Path, out: Path) -> dict[str, list[Any]]:
    inputs = [word for path in sample_files(model) for word in ("--inputs", path)]
    return {
        "onnxfit": [BIN / "onnxfit", "simplify", model, out, "--no-verify"],
        "onnxslim": [BIN / "onnxslim", model, out],
        "onnxsim": [BIN / "onnxsim", model, out],
        "polygraphy": [BIN / "polygraphy", "surgeon", "sanitize", model, "--fold-constants", "-o", out],
        VERIFYING: [BIN / "onnxfit", "simplify", model, out, *inputs],
    }


def run_model(model: Path, tools: list[str], timeout: float) -> dict[str, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        outputs = {tool: Path(folder) / f"result{index}.onnx" for index, tool in enumerate(tools)}
        with model.open("rb") as file:  # So that the first tool does not pay for a cold disk cache.
            while file.read(1 << 20):
                pass
        record = {tool: measure(commands(model, out)[tool], timeout)._asdict() for tool, out in outputs.items()}
        judged = [out for tool, out in outputs.items() if tool != VERIFYING]
        assess = [sys.executable, Path(__file__).with_name("assess.py"), model, *judged]
        report = json.loads(subprocess.run(assess, capture_output=True, check=True).stdout)
    return {tool: cost | report.get(str(outputs[tool]), {}) for tool, cost in record.items()} | {
        "original": report[str(model)]
    }


def nodes_cell(entry: dict[str, Any]) -> str:
    return {"right": "{nodes}", "chaotic": "{nodes} (chaotic)"}.get(entry["verdict"], "{verdict}").format(**entry)


def tables(records: Records, tools: list[str]) -> str:
    judged = [tool for tool in tools if tool != VERIFYING]
    nodes = [[name, r["original"]["nodes"], *(nodes_cell(r[tool]) for tool in judged)] for name, r in records.items()]
    nodes.append(
        ["**total**", *(sum(r[tool].get("nodes", 0) for r in records.values()) for tool in ["original", *judged])]
    )
    costs: list[list[object]] = [
        [name, *(f"{r[tool]['seconds']:.1f} s, {r[tool]['peak_mb']:.0f} MB" for tool in tools)]
        for name, r in records.items()
    ]
    totals = {tool: sum(r[tool]["seconds"] for r in records.values()) for tool in tools}
    costs.append(["**total**", *(f"{totals[tool]:.1f} s ({totals[tool] / totals['onnxfit']:.1f}x)" for tool in tools)])
    harm = [
        [
            name,
            *(
                f"{r[t]['bytes'] / r['original']['bytes']:.3f}, {r[t]['latency']:.2f}" if r[t].get("latency") else "-"
                for t in judged
            ),
        ]
        for name, r in records.items()
    ]
    return "\n".join(
        [
            "### Nodes left\n",
            markdown(["Model", "Original", *judged], nodes),
            "### Time and peak memory\n",
            markdown(["Model", *tools], costs),
            "### File size and ONNX Runtime latency, as ratios to the original\n",
            markdown(["Model", *judged], harm),
        ]
    )


def plot(records: Records, tools: list[str], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 5.5), layout="constrained")
    titles = {"nodes": "Share of nodes left", "seconds": "Seconds", "peak_mb": "Peak memory, MB"}
    for axes, (key, title) in zip(figure.subplots(1, 3, sharey=True), titles.items()):
        for tool, marker in zip(tools, "ox+1"):
            usable = {name: r for name, r in records.items() if r[tool]["verdict"] in ("right", "chaotic")}
            values = [r[tool][key] / (r["original"]["nodes"] if key == "nodes" else 1) for r in usable.values()]
            axes.plot(values, list(usable), marker, label=tool)
        axes.set(title=title, xscale="linear" if key == "nodes" else "log")
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--timeout", type=float, default=900, help="seconds for one tool on one model")
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    tools = ["onnxfit", *args.peers, VERIFYING]
    records = {model.stem: run_model(model, tools, args.timeout) for model in sorted(args.models.glob("*.onnx"))}
    print(tables(records, tools))
    if args.plot:
        plot(records, tools[:-1], args.plot)


if __name__ == "__main__":
    main()
