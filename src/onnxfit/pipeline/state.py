"""What the steps hand on to each other."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from typing_extensions import Self

from onnxfit.data.preprocessing import Preparation
from onnxfit.data.samples import Sample
from onnxfit.files.read import Source
from onnxfit.files.write import Written, write_model
from onnxfit.passes import diagnostics
from onnxfit.passes.diagnostics import Diagnostic
from onnxfit.passes.job import Job, has_error
from onnxfit.pipeline.options import FitOptions
from onnxfit.pipeline.results import Confirmation
from onnxfit.rewrite.journal import Observation
from onnxfit.targets.releases import Target
from onnxfit.verdicts import Status
from onnxfit.verify.results import Verification

if TYPE_CHECKING:
    from onnxfit.pipeline.calibration import Calibrating
    from onnxfit.pipeline.placement import Placement
    from onnxfit.precision.plan import Plan
    from onnxfit.precision.planner import PrecisionReport
    from onnxfit.verify.baseline import Baseline, Oracle


@dataclass
class Fitting:
    job: Job
    options: FitOptions
    oracle: Oracle | None = None
    staged: Path | None = None  # Where the result is written, to be verified and then moved into place.
    checksums: bool = True

    gone_inputs: frozenset[str] = frozenset()  # Pinned or cut away. The user's files may still hold them.
    given: list[Sample] = field(default_factory=list)  # The user's inputs.
    preparation: Preparation = field(default_factory=Preparation)  # Of the pictures among them.
    calibrating: Calibrating | None = None  # For a quantisation. `given` is then only the first few.
    repaired: list[Observation] = field(default_factory=list)  # The faults of validity that are gone.
    obstacles: list[Observation] = field(default_factory=list)  # Those of the repaired model, before any rewrite.
    remaining: list[Observation] = field(default_factory=list)
    cut_at: list[str] = field(default_factory=list)
    baseline: Baseline | None = None
    fitted: Source | None = None
    verification: Verification = field(default_factory=lambda: Verification(Status.SKIPPED))
    samples: list[Sample] = field(default_factory=list)  # Those that the original accepted.
    precision: PrecisionReport | None = None
    plan: Plan | None = None
    calibration_cache: bytes | None = None
    unquantised: Source | None = None
    simulate: Callable[[], Source] | None = None
    with_pairs: Source | None = None  # The user's Q/DQ model, where its scales go into a cache.
    placement: Placement | None = None
    late_obstacles: list[Observation] = field(default_factory=list)  # Those that the lower precision raised.
    confirmation: Confirmation | None = None
    is_rejected: bool = False  # By a run or a builder, although no obstacle is known.
    _written: tuple[Source, Written] | None = None

    @classmethod
    def of(cls, source: Source, target: Target, options: FitOptions) -> Self:
        return cls(options.job(source, target), options)

    @property
    def ok(self) -> bool:
        return not (self.is_rejected or self.late_obstacles or has_error(self.remaining))

    def run(self, steps: Iterable[Step]) -> Self:
        """Up to the first step after which the model cannot be written."""
        for step in steps:
            if self.ok:
                step(self)
        return self

    def written(self) -> Written:
        """The file of `fitted`. The one that is verified is the very one that is moved into place."""
        assert self.fitted and self.staged
        if self._written is None or self._written[0] is not self.fitted:
            written = write_model(self.fitted.skeleton, self.fitted.store, self.staged, checksum=self.checksums)
            self._written = self.fitted, written
        return self._written[1]

    def findings(self) -> list[Diagnostic]:
        late = [diagnostics.diagnostic(self.job, seen, fixed=False) for seen in self.late_obstacles]
        return diagnostics.merge(self.job, self.repaired + self.obstacles, self.remaining) + late


Step: TypeAlias = Callable[[Fitting], None]
Observer: TypeAlias = Callable[[Fitting, list[Diagnostic]], None]  # Called while the graphs and files still exist.
