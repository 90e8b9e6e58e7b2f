"""How a node differs from the form that a target accepts."""

from collections.abc import Hashable
from dataclasses import dataclass

from onnxfit.backports import StrEnum
from onnxfit.graph import dtypes
from onnxfit.targets.limits import Limit
from onnxfit.verdicts import Severity as Severity


class Aspect(StrEnum):
    OPERATOR = "operator"
    OPSET = "opset"  # It is spelled for another opset than the result's.
    UNSPELLABLE = "unspellable"  # And no single node of that opset can stand for it.
    TYPE = "type"
    RESULT_TYPE = "result-type"
    KERNEL = "kernel"  # A type that the opset or ONNX Runtime's kernel does not take.
    RANK = "operand-rank"
    STATIC = "static"
    WEIGHT = "weight"
    COMPUTED = "computed"
    INPUT = "input"  # One that is not read.
    MISSING = "missing"  # An input or attribute that has to be written out.
    BLANK = "blank"
    ATTRIBUTE = "attribute"
    OUTPUTS = "outputs"
    ROLE = "role"
    PREDICATE = "predicate"
    UNCHECKED = "unchecked"


_OF_TYPES = (Aspect.TYPE, Aspect.RESULT_TYPE, Aspect.KERNEL)
_SENTENCES = {
    Aspect.OPERATOR: "no form of {subject} is known to be accepted",
    Aspect.OPSET: "it is spelled for opset {found}",
    Aspect.UNSPELLABLE: "it cannot be written in opset {subject}: {found}",
    Aspect.TYPE: "`{subject}` cannot be {found}",
    Aspect.RESULT_TYPE: "its result cannot be {found}",
    Aspect.KERNEL: "{subject} cannot take {found} in ONNX Runtime",
    Aspect.RANK: "`{subject}` cannot have {found} axes",
    Aspect.STATIC: "`{subject}` needs a static shape",
    Aspect.WEIGHT: "`{subject}` has to be a constant",
    Aspect.COMPUTED: "`{subject}` cannot be a constant",
    Aspect.INPUT: "its input `{subject}` is not known to be read",
    Aspect.MISSING: "`{subject}` has to be given",
    Aspect.BLANK: "its input `{subject}` cannot be left blank",
    Aspect.ATTRIBUTE: "`{subject}={found}` is not known to be read rightly",
    Aspect.OUTPUTS: "it cannot have {found} outputs",
    Aspect.ROLE: "it cannot take part in computing a shape",
    Aspect.PREDICATE: "it does not meet the condition `{subject}`",
    Aspect.UNCHECKED: "it could not be checked: {found}",
}


@dataclass(frozen=True, slots=True)
class Mismatch:
    aspect: Aspect
    subject: str = ""  # The name of the input, attribute or predicate.
    found: object = None
    position: int = 0  # Of the input.
    limit: Limit | None = None  # None where the node is outside even the operator's widest form.
    severity: Severity = Severity.ERROR

    @property
    def is_grave(self) -> bool:
        """Whether the node cannot stay as it is."""
        return self.severity is Severity.ERROR or self.aspect is Aspect.UNSPELLABLE

    @property
    def identity(self) -> Hashable:
        """A limit counts once, however many operands break it, unless they differ in their types."""
        if self.limit:
            return self.limit.key, str(self.found) if self.aspect in _OF_TYPES else None
        return self.aspect, self.subject, str(self.found)

    def message(self) -> str:
        if self.aspect not in _OF_TYPES or not isinstance(self.found, int):
            return self.limit.summary if self.limit else self._sentence(self.found)
        name = dtypes.name_of(self.found)
        return f"{self.limit.summary} ({name})" if self.limit else self._sentence(name)

    def _sentence(self, found: object) -> str:
        return _SENTENCES[self.aspect].format(subject=self.subject, found=found)
