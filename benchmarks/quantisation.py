"""Models in INT8, by onnxfit, ModelOpt and ONNX Runtime, each judged against its float original."""

import multiprocessing
import shutil
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import quantisers
from measure import Cost, markdown, measure
from settings import Report, Settings

HEADER = ["Model", "Tool", "The task's measure", "SNR, dB", "Multiply-adds in INT8", "TensorRT-RTX", "CPU s", "Peak MB"]
OURS, RUNTIME = "onnxfit", "ONNX Runtime"
MOST_SECONDS = 900


class Quality(NamedTuple):
    score: str
    decibels: float
    share: float  # Of the multiply-adds.
    is_built: bool


class Trial(NamedTuple):
    model: str
    tool: str
    cost: Cost
    quality: Quality | None  # None if the tool failed.

    def row(self) -> list[object]:
        cells = ["FAILS", "", "", ""]
        if self.quality:
            score, decibels, share, is_built = self.quality
            cells = [score, f"{decibels:.1f}", f"{share:.1%}", "builds" if is_built else "refused"]
        return [self.model, self.tool, *cells, f"{self.cost.seconds:.0f}", f"{self.cost.peak_mb:,.0f}"]


def names(settings: Settings) -> list[str]:
    from quantisation_cases import cases

    return list(cases(settings))


def prepare(name: str, folder: Path, settings: Settings) -> str:
    """Writes the model and the calibration samples. Returns the shapes of one sample."""
    import numpy as np
    from quantisation_cases import cases

    arrays = cases(settings)[name](folder / "float.onnx", settings).calibration
    np.savez(folder / "samples.npz", **arrays)
    return ",".join(f"{key}:{'x'.join(map(str, (1, *array.shape[1:])))}" for key, array in arrays.items())


def judge(name: str, folder: Path, settings: Settings, tools: list[str]) -> dict[str, Quality]:
    import numpy as np
    from quantisation_cases import cases

    from onnxfit.data.samples import Sample
    from onnxfit.files.read import open_model
    from onnxfit.pipeline.confirm import confirm
    from onnxfit.precision.int8 import Int8
    from onnxfit.precision.scheme import Choice
    from onnxfit.runtimes.ort import OrtRunner
    from onnxfit.targets.releases import rtx
    from onnxfit.verify.stand_ins import infer_all

    case = cases(settings)[name](folder / "float.onnx", settings)
    samples = [dict(zip(case.judged, (row[None] for row in rows))) for rows in zip(*case.judged.values())]

    def outputs(model: Path) -> np.ndarray:
        runner = OrtRunner(model)
        return np.concatenate([next(iter(runner.run(feeds).values())) for feeds in samples]).astype(float)

    def quality(model: Path) -> Quality:
        got, graph = outputs(model), infer_all(open_model(model).load()).graph
        noise = np.square(case.signal(right) - case.signal(got)).sum() / np.square(case.signal(right)).sum()
        _, share = Int8().shares(graph, samples[0], Choice(()))
        is_built = confirm(model, graph, [Sample("", samples[0])], rtx()).built
        return Quality(f"{case.measure} {case.score(right, got):.3f}", float(-10 * np.log10(noise)), share, is_built)

    right = outputs(folder / "float.onnx")
    return {tool: quality(folder / f"{tool}.onnx") for tool in tools}


def trials_of(name: str, tools: list[str], settings: Settings, helper: ProcessPoolExecutor) -> list[Trial]:
    with tempfile.TemporaryDirectory(dir=settings.output) as scratch:
        folder = Path(scratch)
        shapes, costs = helper.submit(prepare, name, folder, settings).result(), {}
        for tool in tools:
            given = Path(shutil.copy(folder / "float.onnx", folder / "given.onnx"))  # ModelOpt overwrites it.
            files = given, folder / f"{tool}.onnx", folder / "samples.npz"
            costs[tool] = measure(quantisers.command(tool, *files, shapes), MOST_SECONDS)
        judged = helper.submit(judge, name, folder, settings, [x for x in tools if not costs[x].status]).result()
    trials = [Trial(name, tool, costs[tool], judged.get(tool)) for tool in tools]
    for trial in trials:  # A full run takes minutes for each model.
        print(*trial.row(), sep=" | ", file=sys.stderr, flush=True)
    return trials


def headline(trials: list[Trial]) -> list[list[str]]:
    """Over the models that onnxfit and a peer both quantised."""
    ours = {x.model: x.quality.decibels for x in trials if x.tool == OURS and x.quality}
    peers = dict(sorted((x.model, x.quality.decibels) for x in trials if x.tool != OURS and x.quality))  # The best.
    if not (both := ours.keys() & peers.keys()):
        return []
    mine, theirs = (f"{statistics.mean(side[model] for model in both):.1f} dB" for side in (ours, peers))
    title = f"Signal to noise at the output in INT8, mean of {len(both)} models"
    return [[title, mine, f"{theirs} with the better of ModelOpt and ONNX Runtime for each"]]


def faults_in(trials: list[Trial]) -> list[str]:
    failed = [x.model for x in trials if x.tool == OURS and not (x.quality and x.quality.is_built)]
    faults = [f"{model} is not quantised, or not built" for model in failed]
    if not any(x.quality for x in trials if x.tool == RUNTIME):
        faults.append("ONNX Runtime quantised no model, so it is probably called wrongly")
    return faults


def run(settings: Settings) -> Report:
    tools = [OURS, RUNTIME] if settings.tiny else [OURS, "ModelOpt", RUNTIME]
    if not settings.tiny:
        quantisers.install_modelopt()
    # A child's peak memory starts from its parent's, so the models are loaded in another process.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as helper:
        models = helper.submit(names, settings).result()
        trials = [trial for name in models for trial in trials_of(name, tools, settings, helper)]
    origin = "the folders of `--pictures`" if settings.pictures else "crops of scikit-image's photos"
    block = f"{markdown(HEADER, [trial.row() for trial in trials])}\nThe pictures were {origin}.\n"
    return Report({"int8": block}, headline(trials), faults_in(trials))
