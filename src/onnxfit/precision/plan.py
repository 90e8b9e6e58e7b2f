"""A saved choice of float32 nodes. Replaying it needs no samples and gives the same bytes."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from onnxfit.errors import UsageError
from onnxfit.precision.scheme import schemes

FORMAT, VERSION = "onnxfit precision plan", 1
_FIRST_SCHEME = "half"  # What a plan that names none is for.


@dataclass(frozen=True)
class KeptNode:
    tensor: str  # Its first output, which identifies it.
    node: str
    op_type: str
    reason: str


@dataclass(frozen=True)
class Plan:
    kept: list[KeptNode]
    fp16_io: bool
    scheme: str
    scales: dict[str, float]

    def to_bytes(self) -> bytes:
        return f"{json.dumps({'format': FORMAT, 'version': VERSION, **asdict(self)}, indent=2)}\n".encode()


def load_plan(path: Path) -> Plan:
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != FORMAT:
            raise KeyError("format")
        if document["version"] > VERSION:
            raise UsageError(f"{path} is a plan of version {document['version']}; it needs a newer onnxfit")
        fields = ("tensor", "node", "op_type", "reason")
        kept = [
            KeptNode(str(row["tensor"]), *(str(row.get(name, "")) for name in fields[1:])) for row in document["kept"]
        ]
        scheme, scales = document.get("scheme", _FIRST_SCHEME), document.get("scales", {})
        if scheme not in schemes():
            raise UsageError(f"{path} is a plan for {scheme} precision; it needs a newer onnxfit")
        return Plan(kept, document["fp16_io"] is True, scheme, {name: float(x) for name, x in scales.items()})
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{path} is not a precision plan that --save-plan wrote") from error
