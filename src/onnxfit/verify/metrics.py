"""How far apart two arrays are, in the measures that people ask for."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxfit.graph.dtypes import Array
from onnxfit.verify.compare import distance

_TOP = 5


class Tolerance(NamedTuple):
    atol: float
    rtol: float


@dataclass(frozen=True)
class Agreement:
    """`top_k` is the share of each row's five largest positions that both have. None is "does not apply"."""

    name: str
    sample: str
    matches: bool
    problem: str = ""
    max_absolute: float | None = None
    max_relative: float | None = None
    error_of_range: float | None = None
    cosine: float | None = None
    top_k: float | None = None
    elements: int = 0
    nans: int = 0  # Elements that are NaN on both sides, which proves nothing about them.
    largest: float | None = None  # The first side's largest finite magnitude.

    @property
    def is_only_nan(self) -> bool:
        return bool(self.nans) and self.largest is None


def agreement(name: str, sample: str, right: Array | None, got: Array | None, tolerance: Tolerance) -> Agreement:
    if right is None or got is None:
        return Agreement(name, sample, False, f"only the {'second' if right is None else 'first'} has it")
    if right.shape != got.shape:
        return Agreement(name, sample, False, f"the shapes are {list(right.shape)} and {list(got.shape)}")
    if not right.size or right.dtype.kind not in "biuf" or got.dtype.kind not in "biuf":
        same = bool((right.astype(str) == got.astype(str)).all())
        return Agreement(name, sample, same, "" if same else "the texts differ", elements=right.size)
    a, b = right.astype(np.float64), got.astype(np.float64)
    gap, size = distance(a, b), np.nan_to_num(np.abs(a), posinf=0)
    wrong = int(
        np.count_nonzero(gap > tolerance.atol + tolerance.rtol * size if right.dtype.kind == "f" else right != got)
    )
    problem = (
        "NaN or infinity in only one"
        if np.isinf(gap).any()
        else f"{wrong} of {a.size} elements differ"
        if wrong
        else ""
    )
    nans, has_finite = int(np.count_nonzero(np.isnan(a) & np.isnan(b))), bool(np.isfinite(a).any())
    a, b = (np.nan_to_num(x, posinf=0, neginf=0) for x in (a, b))
    norms = float(np.linalg.norm(a) * np.linalg.norm(b))
    return Agreement(
        name,
        sample,
        not wrong,
        problem,
        max_absolute=float(gap.max()),
        max_relative=float((gap[size > 0] / size[size > 0]).max(initial=0)),
        error_of_range=float(gap.max() / (size.max() or 1)),
        cosine=float(np.vdot(a, b) / norms) if norms else None,
        top_k=_top_agreement(a, b) if a.ndim and a.shape[-1] > _TOP else None,
        elements=a.size,
        nans=nans,
        largest=float(size.max()) if has_finite else None,
    )


def _top_agreement(a: Array, b: Array) -> float:
    first, second = (np.argpartition(-x, _TOP, axis=-1)[..., :_TOP] for x in (a, b))
    return float((first[..., :, None] == second[..., None, :]).any(-1).mean())
