"""ONNX's operator tests on the TensorRT-RTX builder, as they are and after `fix`. parsers.py makes the sweep."""

import subprocess
import sys
import tempfile
from pathlib import Path

import parsers
from measure import markdown, rows_of
from operator_cases import write_cases
from settings import Report, Settings

HEADER = [
    "Tests",
    "Built as they are",
    "Built after `fix`",
    "Refused",
    "False successes",
    "`check` agrees",
    "`check` misses a fault",
]


def built_as_they_are(cases: list[Path], verdicts: Path) -> int:
    """The sweep has stored these verdicts, so nothing is built twice."""
    judges = parsers.Judges(None, verdicts)
    probes = map(parsers.files.case, cases)
    return sum(judges.verdict("rtx", probe, probe.model).status == "right" for probe in probes)


def run(settings: Settings) -> Report:
    with tempfile.TemporaryDirectory(dir=settings.output) as scratch:
        folder, verdicts = Path(scratch) / "cases", Path(scratch) / "verdicts.sqlite"
        cases = write_cases(folder, "Hardmax" if settings.tiny else None)
        sweep = [sys.executable, parsers.__file__, "--release", "rtx", "--cases", folder, "--cache", verdicts]
        done = subprocess.run([*sweep, "--show", *parsers.GRAVE], stdout=subprocess.PIPE, text=True)
        (counts,) = rows_of(done.stdout)
        unfitted = built_as_they_are(cases, verdicts)
    agreement = f"{counts['check: agrees']} ({counts['agreement']})"
    fixed = [counts[f"fix: {result}"] for result in ("right", "refused", "false success")]
    table = markdown(HEADER, [[len(cases), unfitted, *fixed, agreement, counts["check: too wide"]]])
    headline = [
        [
            f"ONNX operator tests that TensorRT-RTX builds, of {len(cases)}",
            f"{fixed[0]} after `fix`",
            f"{unfitted} as they are",
        ],
        ["`check` agrees with that builder on them", counts["agreement"], ""],
    ]
    return Report({"operators": table}, headline, [done.stdout] if done.returncode else [])
