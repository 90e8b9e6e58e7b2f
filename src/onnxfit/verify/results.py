"""What verification found."""

from dataclasses import dataclass, field

from onnxfit.verdicts import SampleVerdict, Status


@dataclass(frozen=True)
class SampleResult:
    """One input, and the worst of the outputs on it."""

    label: str
    shapes: dict[str, list[int]]
    compared_with: str
    verdict: SampleVerdict
    error: float  # As a share of the output's range.
    detail: str


@dataclass
class Verification:
    status: Status
    reason: str = ""
    samples: list[SampleResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    blamed_rules: list[str] = field(default_factory=list)
    uncompared: list[str] = field(default_factory=list)  # Outputs that were never computed, or only as empty or NaN.
    edges: list[SampleResult] = field(default_factory=list)  # Empty axes, infinity and such, where the original ran.

    @property
    def max_error(self) -> float:
        return max((sample.error for sample in self.samples), default=0.0)
