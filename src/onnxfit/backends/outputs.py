"""Judges the outputs of two runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from onnxfit.data.arrays import read_arrays
from onnxfit.errors import UsageError
from onnxfit.runtimes.base import Feeds
from onnxfit.verify.metrics import Agreement, Tolerance


def usual_tolerance(in_half: bool) -> Tolerance:
    return Tolerance(1e-2, 1e-2) if in_half else Tolerance(1e-4, 1e-3)


def saved_outputs(path: Path, actual: Sequence[Mapping[str, object]], inputs_given: bool) -> list[Feeds]:
    saved = read_arrays(path)
    if len(saved) != len(actual):
        hint = "" if inputs_given else "; give the inputs that they were made from with --inputs"
        raise UsageError(f"{path} holds the outputs of {len(saved)} samples, and there are {len(actual)}{hint}")
    return [
        dict(zip(got, arrays.values())) if list(arrays) == [""] and len(got) == 1 else arrays
        for arrays, got in zip(saved, actual)
    ]


def as_an_output(row: Agreement) -> Agreement:
    """Two layers that are both NaN do not part there, but two such outputs are no match."""
    return replace(row, matches=False, problem="only NaN on both sides") if row.matches and row.is_only_nan else row


def thin_spots(rows: list[Agreement], tolerance: Tolerance) -> list[str]:
    """Outputs that agree, and would also have agreed with a wrong model."""
    by_name: dict[str, list[Agreement]] = {}
    for row in rows:
        by_name.setdefault(row.name, []).append(row)
    notes = []
    for name, group in by_name.items():
        if not all(row.matches for row in group):
            continue
        elements, nans = sum(row.elements for row in group), sum(row.nans for row in group)
        largest = max((row.largest for row in group if row.largest is not None), default=None)
        if not elements:
            notes.append(f"'{name}' is empty on every input, so only its shape was compared")
        elif nans:
            notes.append(f"{nans:,} of the {elements:,} elements of '{name}' are NaN on both sides")
        elif largest == 0:
            notes.append(f"'{name}' is zero on every input")
        elif largest is not None and largest < min(tolerance.atol, 1):  # Integers are compared exactly.
            notes.append(f"'{name}' stays below atol, at {largest:.2g}, so zeros would match it too; lower --atol")
    return notes
